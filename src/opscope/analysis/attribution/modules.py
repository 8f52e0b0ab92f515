"""Time, FLOPs and memory by module, as a tree, and by class."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from opscope.analysis.attribution.call_paths import Attribution, module_names
from opscope.analysis.ops.flops import span_flops
from opscope.errors import ProfilerError
from opscope.pickling import public
from opscope.trace.compiled import region_id
from opscope.trace.identity import ModuleInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


@public
@dataclass
class ModuleRow:
    """Sums over a module and the modules that it calls or contains, in microseconds and bytes."""

    name: str
    cls_name: str
    module: ModuleInfo | None = None
    depth: int = 0
    calls: int = 0
    forward_time: float = 0
    backward_time: float = 0
    device_time: float = 0
    flops: int = 0
    allocated: int = 0
    """All that its ops allocated, forward and backward, whether or not it was freed again."""


def _per_frame(trace: Trace, owners: Attribution) -> dict[str, Array]:
    tree, calls, frames = trace.tree, trace.calls, len(owners.frames)

    def by(frame: Array, values: Array) -> Array:
        return np.bincount(frame + 1, values, frames + 1)[1:]

    counted = ~tree.folded & tree.is_torch_range
    is_backward = tree.forward_op != NONE
    made = np.where(trace.allocations.failed, 0, np.maximum(trace.allocations.bytes, 0))
    bare = tree.kernels_of_no_op
    device_ns = by(owners.frame, tree.self_device_ns * counted)
    device_ns += by(owners.frame[tree.link[bare]], tree.device_ns[bare])
    is_forward_call = ~owners.is_recomputing[calls.frame]
    in_layers = owners.generated & (owners.frame >= len(trace.frames)) & ~is_backward
    return {
        "calls": by(calls.frame, is_forward_call),
        "forward_time": by(calls.frame, (calls.end - calls.start) * is_forward_call) / 1000
        + by(owners.frame, tree.cpu_ns * in_layers) / 1000,
        "backward_time": by(owners.frame, tree.self_cpu_ns * (counted & is_backward)) / 1000,
        "device_time": device_ns / 1000,
        "flops": by(owners.frame, span_flops(trace)) if trace.info.with_flops else np.zeros(frames),
        "allocated": by(owners.allocation_frame, made),
    }


def _accumulate(
    trace: Trace, rows: dict[Hashable, ModuleRow], keys_of: Callable[[ModuleInfo], list[Hashable]]
) -> None:
    """Add each frame's sums to the rows of the modules on its call path. `keys_of` gives a module's own row first."""
    owners = Attribution(trace)
    sums = {name: values.tolist() for name, values in _per_frame(trace, owners).items()}
    entered, wall = sums.pop("calls"), sums.pop("forward_time")
    inside: list[frozenset[Hashable]] = [frozenset()] * (len(owners.frames) + 1)
    for at, frame in enumerate(owners.frames):
        inside[at] = inside[frame.parent]
        if frame.owner != NONE and isinstance(module := trace.owners[frame.owner], ModuleInfo):
            keys = keys_of(module)
            rows[keys[0]].calls += int(entered[at])
            for key in set(keys) - inside[at]:  # a call inside a call that counts already is part of that one
                rows[key].forward_time += wall[at]
            inside[at] = inside[at].union(keys)
        for name, values in sums.items():
            if amount := values[at] if "time" in name else int(values[at]):
                for key in inside[at]:
                    setattr(rows[key], name, getattr(rows[key], name) + amount)


def compiled_time(trace: Trace) -> tuple[float, float]:
    """The microseconds in compiled code, and how many of them went to a layer. A device's, if there is one."""
    is_region = trace.per_signature(
        region_id(one.name) is not None or one.name == "CompiledFunctionBackward" for one in trace.signatures
    )
    if not is_region.any():
        return 0, 0
    tree = trace.tree
    time = (tree.self_device_ns if tree.is_kernel.any() else tree.self_cpu_ns) * ~tree.folded
    is_inside, is_placed = (
        nearest_marked(trace.spans.parent, is_region) != NONE,
        Attribution(trace).frame >= len(trace.frames),
    )
    return time[is_inside].sum() / 1000, time[is_placed].sum() / 1000


def _modules(trace: Trace) -> list[ModuleInfo]:
    if not trace.info.with_stack:
        raise ProfilerError("modules() needs a profile recorded with with_stack=True")
    return [owner for owner in trace.owners if isinstance(owner, ModuleInfo)]


def _made_for_one_call(trace: Trace) -> dict[tuple[ModuleInfo, str], list[ModuleInfo]]:
    """Such as a loss that `forward` makes anew each time, by their caller and their class. They hold nothing."""
    holders = {one.parent_ptr.key for one in _modules(trace) if one.parent_ptr is not None}
    owner_of_call = np.array([frame.owner for frame in trace.frames], np.int32)[trace.calls.frame]
    calls = np.bincount(owner_of_call + 1, minlength=len(trace.owners) + 1)[1:]
    found = defaultdict(list)
    for frame in trace.frames:
        module = trace.owners[frame.owner] if frame.owner != NONE and calls[frame.owner] == 1 else None
        if not isinstance(module, ModuleInfo) or module.parent_ptr is not None:
            continue
        caller = trace.tree.module_of_frame.item(frame.parent)
        if caller != NONE and not module.parameters and module.self_ptr.key not in holders:
            found[cast(ModuleInfo, trace.owners[caller]), module.cls_name].append(module)
    return {key: modules for key, modules in found.items() if len(modules) > 1}


def module_tree(trace: Trace) -> list[ModuleRow]:
    modules = {module.self_ptr.key: module for module in _modules(trace)}
    names = module_names(trace)
    callers: dict[ModuleInfo, ModuleInfo] = {}
    row_of: dict[ModuleInfo, ModuleInfo] = {}
    for (caller, cls_name), alike in _made_for_one_call(trace).items():
        callers[alike[0]] = caller
        names[alike[0]] = f"{names[caller]}.<{cls_name}>"
        row_of |= dict.fromkeys(alike, alike[0])

    def parent_of(module: ModuleInfo) -> ModuleInfo | None:
        parent = callers.get(module) if module.parent_ptr is None else modules.get(module.parent_ptr.key)
        return None if parent is None else row_of.get(parent, parent)

    children: dict[ModuleInfo | None, list[ModuleInfo]] = defaultdict(list)
    for module in modules.values():
        if row_of.get(module, module) is module:
            children[parent_of(module)].append(module)

    def in_order(level: Iterable[ModuleInfo], depth: int) -> Iterator[tuple[Hashable, ModuleRow]]:
        for module in level:
            yield module, ModuleRow(names[module], module.cls_name, module, depth)
            yield from in_order(children[module], depth + 1)

    def with_ancestors(module: ModuleInfo) -> list[Hashable]:
        module = row_of.get(module, module)
        parent = parent_of(module)
        return [module] if parent is None else [module, *with_ancestors(parent)]

    rows = dict(in_order(children[None], 0))
    _accumulate(trace, rows, with_ancestors)
    return [row for row in rows.values() if row.forward_time or row.backward_time or row.calls]


def module_classes(trace: Trace) -> list[ModuleRow]:
    rows: dict[Hashable, ModuleRow] = {
        one.cls_ptr.key: ModuleRow(one.cls_name, one.cls_name) for one in _modules(trace)
    }
    _accumulate(trace, rows, lambda module: [module.cls_ptr.key])
    called = (row for row in rows.values() if row.calls or row.forward_time)
    return sorted(called, key=lambda row: -row.forward_time - row.backward_time)
