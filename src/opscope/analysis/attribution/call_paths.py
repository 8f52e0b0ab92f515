"""Which call path, and so which module, an op's cost goes to.

That is its stack, or its forward op's, but for what a checkpoint computes again and what Inductor has fused.
"""

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import takewhile

import numpy as np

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
    """Paths, which begin with their model's name where two models would otherwise share one."""
    modules = {one.self_ptr.key: one for one in trace.owners if isinstance(one, ModuleInfo)}

    def root_of(module: ModuleInfo) -> ModuleInfo:
        for _ in modules:
            if module.parent_ptr is None or module.parent_ptr.key not in modules:
                break
            module = modules[module.parent_ptr.key]
        return module

    names: dict[ModuleInfo | None, str] = {one: one.path or one.cls_name for one in modules.values()}
    if len(set(names.values())) < len(names):
        roots = [one for one in modules.values() if root_of(one) is one]
        total, seen = Counter(names.values()), Counter[str]()
        for root in roots:
            seen[name := names[root]] += 1
            names[root] = f"{name}#{seen[name]}" if total[name] > 1 else name
        for one in modules.values():
            if total[names[one]] > 1 and (root := root_of(one)) is not one:
                names[one] = f"{names[root]}.{one.path}"
    return names | {None: "(no module)"}


def _common_start(paths: list[list[str]]) -> list[str]:
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))]


class Attribution:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.frames = list(trace.frames)
        """The trace's, and then one for each compiled layer."""
        self._callers = np.array([frame.parent for frame in trace.frames], np.int32)
        self.is_recomputing, self.frame = self._with_recomputations()
        """The first is for each frame of the trace, and one more. The second is for each span."""
        self.generated = np.zeros(len(trace.spans), bool)
        """The outermost ops of compiled code."""
        self._place_generated_ops()

    def _nearest(self, marked: list[bool]) -> Array:
        return np.append(nearest_marked(self._callers, np.array(marked, bool)), NONE)

    def _with_recomputations(self) -> tuple[Array, Array]:
        trace, tree = self._trace, self._trace.tree
        in_file = [match and match[1] for match in (_CHECKPOINT.match(one.name) for one in trace.frames)]
        again = self._nearest([name in ("backward", "recompute_fn") for name in in_file])
        is_recomputing = again > self._nearest(["method run_backward" in one.name for one in trace.frames])
        if not is_recomputing.any():
            return is_recomputing, tree.frame
        has_own_module = self._nearest([one.owner != NONE for one in trace.frames]) > again
        checkpoint = self._nearest([name == "checkpoint" for name in in_file])[tree.frame]
        own, frame = trace.spans.frame, tree.frame.copy()
        recomputed = is_recomputing[own]
        frame[recomputed] = np.where(
            has_own_module[own], own, np.where(checkpoint != NONE, checkpoint, frame)
        )[recomputed]
        # The reentrant kind goes on to a backward pass through what it has recomputed.
        follows = (tree.forward_op != NONE) & recomputed[tree.forward_op] & ~recomputed
        frame[follows] = frame[tree.forward_op[follows]]
        return is_recomputing, frame

    def _place_generated_ops(self) -> None:
        trace = self._trace
        origins: dict[tuple[str, str, str], list[Origin]] = defaultdict(list)
        for origin in trace.info.context.origins:
            origins[origin.file, origin.region, origin.kernel].append(origin)
        self._layer_frames: dict[tuple[int, Origin], int] = {}
        placed = np.full(len(trace.spans), NONE, np.int32)
        for calls in generated_calls(trace):
            self.generated[calls.rows] = True
            for (_, name), rows in self._by_call_and_name(calls).items():
                listed = origins.get((calls.file, calls.region, name), [])
                if len(listed) == len(rows):  # else the order proves nothing
                    for row, origin in zip(rows, listed, strict=True):
                        placed[row] = self._frame_of_layer(self.frame.item(row), origin)
        if (placed != NONE).any():
            op = nearest_marked(trace.spans.parent, placed != NONE)
            self.frame = np.where(op != NONE, placed[op], self.frame)

    def _by_call_and_name(self, calls: GeneratedCalls) -> dict[tuple[int, str], list[int]]:
        spans, found = self._trace.spans, defaultdict(list)
        for row in calls.rows.tolist():
            found[spans.parent.item(row), self._trace.signatures[spans.signature.item(row)].name].append(row)
        return found

    @cached_property
    def _children(self) -> dict[tuple[object, str], int]:
        return {
            (one.parent_ptr.key, one.path.rpartition(".")[2]): at
            for at, one in enumerate(self._trace.owners)
            if isinstance(one, ModuleInfo) and one.parent_ptr is not None
        }

    def _descend(self, module: int, path: list[str]) -> int:
        for name in path:
            if module != NONE:
                module = self._children.get((self._trace.owners[module].self_ptr.key, name), NONE)
        return module

    def _frame_of_layer(self, frame: int, origin: Origin) -> int:
        """A kernel that fuses several layers belongs to the smallest module that holds them all."""
        if (frame, origin) not in self._layer_frames:
            self._layer_frames[frame, origin] = NONE
            caller, owners = self._trace.tree.module_of_frame.item(frame), self._trace.owners
            paths = [path.split(".") if path else [] for path, _ in origin.layers]
            for top in (caller, self._descend(caller, [_COMPILED_MODULE])) if paths else ():
                layers = [self._descend(top, path) for path in paths]
                if NONE not in layers and [owners[one].cls_name for one in layers] == [
                    cls for _, cls in origin.layers
                ]:
                    self._layer_frames[frame, origin] = len(self.frames)
                    self.frames.append(Frame("", frame, self._descend(top, _common_start(paths))))
                    break
        return self._layer_frames[frame, origin]

    @cached_property
    def module_of_frame(self) -> Array:
        """With one more element, for no frame."""
        known, added = self._trace.tree.module_of_frame, self.frames[len(self._trace.frames) :]
        return np.concatenate([known[:-1], np.array([*(one.owner for one in added), NONE], np.int32)])

    @cached_property
    def allocation_frame(self) -> Array:
        tree = self._trace.tree
        op = tree.allocation_owner
        is_moved = np.append((tree.forward_op != NONE) | (self.frame != tree.frame), False)[op]
        return np.where(is_moved, np.append(self.frame, NONE)[op], self._trace.allocations.frame)
