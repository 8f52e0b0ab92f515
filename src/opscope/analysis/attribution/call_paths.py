"""Decides which call path, and therefore which module, pays for each op.

Usually that is the op's own stack, or for a backward op the stack of its forward op. The exceptions are the ops that
a checkpoint recomputes, and the ops in code that Inductor generated.
"""

import re
from collections import Counter, defaultdict
from functools import cache, cached_property
from itertools import takewhile

import numpy as np

from opscope.analysis.ancestors import nearest_frame
from opscope.trace.compiled import GeneratedCalls, generated_calls
from opscope.trace.context import Origin
from opscope.trace.identity import ModuleInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import Frame
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

_CHECKPOINT = re.compile(r"(?:.*/)?torch/utils/checkpoint\.py\(\d+\): (\w+)")
_COMPILED_MODULE = "_orig_mod"


def module_names(trace: Trace) -> dict[ModuleInfo | None, str]:
    """Return a name for each module. It is the module's path, after its model's name if the path is ambiguous."""
    modules = {owner.self_ptr.key: owner for owner in trace.owners if isinstance(owner, ModuleInfo)}

    def root_of(module: ModuleInfo) -> ModuleInfo:
        for _ in modules:  # not `while`, because a damaged file may have a cycle of parents
            if module.parent_ptr is None or module.parent_ptr.key not in modules:
                break
            module = modules[module.parent_ptr.key]
        return module

    names: dict[ModuleInfo | None, str] = {info: info.path or info.cls_name for info in modules.values()}
    uses = Counter(names.values())
    seen = Counter[str]()
    for module in modules.values():
        if uses[name := names[module]] > 1 and root_of(module) is module:
            seen[name] += 1
            names[module] = f"{name}#{seen[name]}"
    for module in modules.values():
        if uses[names[module]] > 1 and (root := root_of(module)) is not module:
            names[module] = f"{names[root]}.{module.path}"
    return names | {None: "(no module)"}


def with_class(name: str, module: ModuleInfo | None) -> str:
    return name if module is None or name == module.cls_name else f"{name} ({module.cls_name})"


def _common_start(paths: list[list[str]]) -> list[str]:
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))]


class Attribution:
    """Gives each span the stack frame that pays for it, in `frame`.

    `frames` has the trace's frames, and then an added frame for each compiled layer. `is_recomputing` marks the frames
    inside a checkpoint's recomputation. `generated` marks the spans that are outermost ops of compiled code.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.frames = list(trace.frames)
        self.is_recomputing, self.frame = self._with_recomputations()
        self.generated = np.zeros(len(trace.spans), bool)
        self._place_generated_ops()

    def _with_recomputations(self) -> tuple[Array, Array]:
        trace = self._trace
        tree = trace.tree
        functions = [match[1] if (match := _CHECKPOINT.match(frame.name)) else "" for frame in trace.frames]
        recomputation = nearest_frame(trace, [name in ("backward", "recompute_fn") for name in functions])
        backward = nearest_frame(trace, ["method run_backward" in frame.name for frame in trace.frames])
        is_recomputing = recomputation > backward  # a frame's number is above its caller's
        if not is_recomputing.any():
            return is_recomputing, tree.frame
        # A recomputed op belongs to the module that ran again, or else to the code that called checkpoint().
        has_module = nearest_frame(trace, [frame.owner != NONE for frame in trace.frames]) > recomputation
        checkpoint = nearest_frame(trace, [name == "checkpoint" for name in functions])[tree.frame]
        caller = np.where(checkpoint != NONE, checkpoint, tree.frame)
        own = trace.spans.frame
        recomputed = is_recomputing[own]
        frame = np.where(recomputed, np.where(has_module[own], own, caller), tree.frame)
        # A reentrant checkpoint then runs a backward pass through the ops that it recomputed.
        follows = (tree.forward_op != NONE) & recomputed[tree.forward_op] & ~recomputed
        frame[follows] = frame[tree.forward_op[follows]]
        return is_recomputing, frame

    def _place_generated_ops(self) -> None:
        """Move the ops of compiled code to their layers, by matching them in order with the origins from Inductor."""
        trace = self._trace
        origins: dict[tuple[str, str, str], list[Origin]] = defaultdict(list)
        for origin in trace.info.context.origins:
            origins[origin.file, origin.region, origin.kernel].append(origin)
        frame_of_layer = cache(self._add_layer_frame)
        placed = np.full(len(trace.spans), NONE, np.int32)
        for calls in generated_calls(trace):
            self.generated[calls.rows] = True
            for (_, name), rows in self._by_call_and_name(calls).items():
                listed = origins.get((calls.file, calls.region, name), [])
                if len(listed) == len(rows):  # otherwise they cannot be matched by order
                    for row, origin in zip(rows, listed, strict=True):
                        placed[row] = frame_of_layer(self.frame.item(row), origin)
        if (placed != NONE).any():
            op = nearest_marked(trace.spans.parent, placed != NONE)
            self.frame = np.where(op != NONE, placed[op], self.frame)

    def _by_call_and_name(self, calls: GeneratedCalls) -> dict[tuple[int, str], list[int]]:
        spans = self._trace.spans
        rows = defaultdict(list)
        for row in calls.rows.tolist():
            rows[spans.parent.item(row), self._trace.signatures[spans.signature.item(row)].name].append(row)
        return rows

    @cached_property
    def _children(self) -> dict[tuple[object, str], int]:
        return {
            (owner.parent_ptr.key, owner.path.rpartition(".")[2]): number
            for number, owner in enumerate(self._trace.owners)
            if isinstance(owner, ModuleInfo) and owner.parent_ptr is not None
        }

    def _descend(self, module: int, path: list[str]) -> int:
        for name in path:
            if module != NONE:
                module = self._children.get((self._trace.owners[module].self_ptr.key, name), NONE)
        return module

    def _add_layer_frame(self, frame: int, origin: Origin) -> int:
        """Add a frame for the smallest module that contains all layers of a kernel. Return NONE if there is none."""
        caller = self._trace.tree.module_of_frame.item(frame)
        paths = [path.split(".") if path else [] for path, _ in origin.layers]
        classes = [cls_name for _, cls_name in origin.layers]
        for top in (caller, self._descend(caller, [_COMPILED_MODULE])):
            layers = [self._descend(top, path) for path in paths]
            if (
                layers
                and NONE not in layers
                and [self._trace.owners[layer].cls_name for layer in layers] == classes
            ):
                self.frames.append(Frame("", frame, self._descend(top, _common_start(paths))))
                return len(self.frames) - 1
        return NONE

    @cached_property
    def module_of_frame(self) -> Array:
        """The module of each frame in `frames`. The last element is for NONE."""
        added = [frame.owner for frame in self.frames[len(self._trace.frames) :]]
        return np.concatenate([self._trace.tree.module_of_frame[:-1], np.array([*added, NONE], np.int32)])

    @cached_property
    def allocation_frame(self) -> Array:
        tree = self._trace.tree
        op = tree.allocation_owner
        is_moved = np.append((tree.forward_op != NONE) | (self.frame != tree.frame), False)[op]
        return np.where(is_moved, np.append(self.frame, [NONE])[op], self._trace.allocations.frame)
