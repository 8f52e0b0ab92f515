"""Sums time, FLOPs and memory by module, as a tree or by class."""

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
    """The sums over one module, including the modules that it calls or contains. Times are in microseconds.

    `name` is its path in the model, `cls_name` its class, and `depth` its level in the tree. `calls` counts the calls
    of this module itself. `forward_time` is their wall time, `backward_time` the time of the backward ops, and
    `device_time` the time of the kernels. `flops` and `allocated` cover both the forward and the backward pass.
    """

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
    """The bytes that its ops allocated, including those that were freed again."""


def _per_frame(trace: Trace, attribution: Attribution) -> dict[str, Array]:
    tree = trace.tree
    frames = len(attribution.frames)

    def by(frame: Array, values: Array) -> Array:
        if not values.any():  # Most profiles lack kernels or compiled layers.
            return np.zeros(frames)
        return np.bincount(frame + 1, values, frames + 1)[1:]

    counted = ~tree.folded & tree.is_torch_range
    is_backward = tree.forward_op != NONE
    allocated = np.where(trace.allocations.failed, 0, np.maximum(trace.allocations.bytes, 0))
    device_ns = by(attribution.frame, tree.self_device_ns * counted)
    device_ns += by(
        attribution.frame[tree.link[tree.kernels_of_no_op]], tree.device_ns[tree.kernels_of_no_op]
    )
    replayed = np.flatnonzero(tree.origin != tree.link)  # These count where they were captured.
    device_ns += by(attribution.frame[replayed], tree.device_ns[replayed])
    device_ns -= by(attribution.frame[tree.link[replayed]], tree.device_ns[replayed])
    is_forward_call = ~attribution.is_recomputing[trace.calls.frame]
    call_ns = by(trace.calls.frame, (trace.calls.end - trace.calls.start) * is_forward_call)
    in_compiled_layer = attribution.generated & (attribution.frame >= len(trace.frames)) & ~is_backward
    return {
        "calls": by(trace.calls.frame, is_forward_call),
        "forward_time": call_ns / 1000 + by(attribution.frame, tree.cpu_ns * in_compiled_layer) / 1000,
        "backward_time": by(attribution.frame, tree.self_cpu_ns * (counted & is_backward)) / 1000,
        "device_time": device_ns / 1000,
        "flops": by(attribution.frame, span_flops(trace)) if trace.info.with_flops else np.zeros(frames),
        "allocated": by(attribution.allocation_frame, allocated),
    }


def _accumulate(
    trace: Trace, rows: dict[Hashable, ModuleRow], keys_of: Callable[[ModuleInfo], list[Hashable]]
) -> None:
    """Add each frame's sums to the rows of the modules on its call path. `keys_of` gives a module's own row first."""
    attribution = Attribution(trace)
    per_frame = trace.tree.shared(dict, ModuleRow, lambda: _per_frame(trace, attribution))
    sums = {name: values.tolist() for name, values in per_frame.items()}
    entered = sums.pop("calls")
    wall = sums.pop("forward_time")
    inside: list[frozenset[Hashable]] = [frozenset()] * (len(attribution.frames) + 1)
    for number, frame in enumerate(attribution.frames):
        inside[number] = inside[frame.parent]
        if frame.owner != NONE and isinstance(module := trace.owners[frame.owner], ModuleInfo):
            keys = keys_of(module)
            rows[keys[0]].calls += int(entered[number])
            for key in (
                set(keys) - inside[number]
            ):  # a row that an outer call counts for already has this time
                rows[key].forward_time += wall[number]
            inside[number] = inside[number].union(keys)
        for name, values in sums.items():
            if amount := values[number] if "time" in name else int(values[number]):
                for key in inside[number]:
                    setattr(rows[key], name, getattr(rows[key], name) + amount)


def compiled_time(trace: Trace) -> tuple[float, float]:
    """Return the microseconds in compiled code, and the part assigned to layers. With kernels, this is device time."""
    is_region = trace.per_signature(
        region_id(op.name) is not None or op.name == "CompiledFunctionBackward" for op in trace.signatures
    )
    if not is_region.any():
        return 0, 0
    tree = trace.tree
    time = (tree.self_device_ns if tree.is_kernel.any() else tree.self_cpu_ns) * ~tree.folded
    is_compiled = nearest_marked(trace.spans.parent, is_region) != NONE
    is_in_layer = Attribution(trace).frame >= len(trace.frames)
    return time[is_compiled].sum() / 1000, time[is_in_layer].sum() / 1000


def _modules(trace: Trace) -> list[ModuleInfo]:
    if not trace.info.with_stack:
        raise ProfilerError("modules() needs a profile recorded with with_stack=True.")
    return [owner for owner in trace.owners if isinstance(owner, ModuleInfo)]


def _made_for_one_call(trace: Trace) -> dict[tuple[ModuleInfo, str], list[ModuleInfo]]:
    """Find the modules that are created for a single call, such as a loss in `forward`. Group by caller and class."""
    holders = {info.parent_ptr.key for info in _modules(trace) if info.parent_ptr is not None}
    owner_of_call = np.array([frame.owner for frame in trace.frames], np.int32)[trace.calls.frame]
    calls = np.bincount(owner_of_call + 1, minlength=len(trace.owners) + 1)[1:]
    groups = defaultdict(list)
    for frame in trace.frames:
        module = trace.owners[frame.owner] if frame.owner != NONE and calls[frame.owner] == 1 else None
        if not isinstance(module, ModuleInfo) or module.parent_ptr is not None:
            continue
        caller = trace.tree.module_of_frame.item(frame.parent)
        if caller != NONE and not module.parameters and module.self_ptr.key not in holders:
            groups[cast(ModuleInfo, trace.owners[caller]), module.cls_name].append(module)
    return {key: modules for key, modules in groups.items() if len(modules) > 1}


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
    return [
        row for row in rows.values() if row.forward_time or row.backward_time or row.calls or row.device_time
    ]


def module_classes(trace: Trace) -> list[ModuleRow]:
    rows: dict[Hashable, ModuleRow] = {
        module.cls_ptr.key: ModuleRow(module.cls_name, module.cls_name) for module in _modules(trace)
    }
    _accumulate(trace, rows, lambda module: [module.cls_ptr.key])
    called = (row for row in rows.values() if row.calls or row.forward_time or row.device_time)
    return sorted(called, key=lambda row: -row.forward_time - row.backward_time)
