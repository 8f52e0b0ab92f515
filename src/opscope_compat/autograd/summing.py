"""Sums event objects into rows, for the shim's `EventList` and, after `install()`, for torch's."""

import functools
import inspect
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from torch.autograd import DeviceType
from torch.autograd import profiler_util as torch_util

from opscope_compat.autograd.events import BLANK_ROW, DESCRIBING, FunctionEvent
from opscope_compat.members import is_customized

_CPU = int(DeviceType.CPU)
_TOTALS = ("cpu_time_total", "device_time_total", "cpu_memory_usage", "device_memory_usage")
_AMOUNTS = (*_TOTALS, *(f"self_{name}" for name in _TOTALS), "count", "flops")
_read_amounts = attrgetter(*_AMOUNTS[:-1])  # flops may be None, so it is read separately
_read_totals = attrgetter(*_TOTALS)
_read_properties = attrgetter("cpu_time_total", "device_time_total", *(f"self_{name}" for name in _TOTALS))
_ORIGINAL_PROPERTIES = {cls: _read_properties(cls) for cls in (FunctionEvent, torch_util.FunctionEvent)}


class EventGrouping(NamedTuple):
    """The arguments of `key_averages()`, and whether a label and an op with one name get a row each."""

    by_shape: bool
    stack_depth: int
    by_overload: bool
    with_python_calls: bool
    labels_apart: bool = False


def sum_rows(events: Sequence[Any], grouping: EventGrouping, row_class: Any) -> list[Any]:
    """Return one row for each group of events, in order of first appearance."""
    by_shape, depth, by_overload, with_python_calls, labels_apart = grouping
    must_call_add = is_customized(row_class, "add")  # a user's own `add` must see every event
    device_types = [int(event.device_type) for event in events]  # a slow conversion, so it is done once
    amounts = {} if must_call_add else _amounts_by_id(events, device_types)
    groups: dict[tuple[Any, ...], tuple[Any, Any, list[tuple[Any, ...]]]] = {}
    for event, device_type in zip(events, device_types, strict=True):
        if not with_python_calls and getattr(event, "is_python_function", False):
            continue
        identity = (
            event.key,
            event.node_id,
            device_type,
            event.is_legacy,
            labels_apart and event.is_user_annotation,
            getattr(event, "overload_name", "") if by_overload else "",
            by_shape and str(event.input_shapes),
            depth > 0 and tuple((event.stack or ())[:depth]),
        )
        group = groups.get(identity)
        if group is None:
            row = object.__new__(row_class)  # after `install()`, calling torch's class would give ours
            row.__init__()
            group = groups[identity] = (row, event, [])
        if must_call_add:
            group[0].add(event)
        else:
            group[2].append(amounts[id(event)])
    for row, first_event, row_amounts in groups.values():
        if not must_call_add:
            _fill(row, first_event, row_amounts)
        row.input_shapes = first_event.input_shapes if by_shape else ""
        row.overload_name = getattr(first_event, "overload_name", "") if by_overload else ""
        row.stack = (first_event.stack or [])[: max(depth, 0)]
    return [row for row, _, _ in groups.values()]


def _fill(row: Any, first_event: Any, amounts: list[tuple[Any, ...]]) -> None:
    for name in DESCRIBING:
        setattr(row, name, getattr(first_event, name, BLANK_ROW[name]))
    row.cpu_parent = first_event.cpu_parent
    row.cpu_children = first_event.cpu_children
    for name, values in zip(_AMOUNTS, zip(*amounts, strict=True), strict=True):
        setattr(row, name, sum(values))


def _amounts_by_id(events: Sequence[Any], device_types: list[int]) -> dict[int, tuple[Any, ...]]:
    """Return the `_AMOUNTS` of each event, keyed by its `id()`.

    Each property of an event walks its children again. For a plain CPU event, one walk gives all the amounts.
    """
    unpatched = {cls for cls, original in _ORIGINAL_PROPERTIES.items() if _read_properties(cls) == original}
    amounts: dict[int, tuple[Any, ...]] = {}
    for event, device_type in zip(reversed(events), reversed(device_types), strict=True):  # children first
        if type(event) not in unpatched or device_type != _CPU or event.is_async or event.kernels:
            amounts[id(event)] = (*_read_amounts(event), event.flops or 0)
            continue
        child_time = child_device_time = child_memory = child_device_memory = 0
        for child in event.cpu_children:
            totals = amounts.get(id(child)) or _read_totals(child)
            child_time += totals[0]
            child_device_time += totals[1]
            child_memory += totals[2]
            child_device_memory += totals[3]
        time = event.time_range.elapsed_us()
        device_memory = event.device_memory_usage
        amounts[id(event)] = (
            time,
            child_device_time and event.device_time_total,  # the event decides if its children's time counts
            event.cpu_memory_usage,
            device_memory,
            time - child_time,
            child_device_time and event.self_device_time_total,
            event.cpu_memory_usage - child_memory,
            device_memory - child_device_memory,
            event.count,
            event.flops or 0,
        )
    return amounts


def key_averages_for_torch() -> Callable[..., Any]:
    """Return a `key_averages` for torch's `EventList`. Call this before torch's classes are redirected.

    The `cuda_*` fields that `install()` adds to torch's rows slow down torch's own loop, for every event.
    """
    original = torch_util.EventList.key_averages
    parameters = list(inspect.signature(original).parameters)[1:]
    label, op = (torch_util.FunctionEvent(0, "name", 0, 0, 1, stack=[]) for _ in range(2))
    label.is_user_annotation = True
    sample = torch_util.EventList([label, op])
    sample._tree_built = True  # noqa: SLF001
    labels_apart = len(sample.key_averages()) == 2  # this differs between versions of torch

    @functools.wraps(original)
    def key_averages(
        self: Any,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = "include_python_functions" not in parameters,
    ) -> Any:
        options = (group_by_input_shapes, group_by_stack_n, group_by_overload_name, include_python_functions)
        if not self._tree_built or group_by_stack_n < 0 or is_customized(torch_util.FunctionEventAvg, "add"):
            return original(self, *options[: len(parameters)])
        rows = sum_rows(self, EventGrouping(*options, labels_apart), torch_util.FunctionEventAvg)
        return torch_util.EventList(
            rows,
            use_device=self._use_device,
            profile_memory=self._profile_memory,
            with_flops=self._with_flops,
        )

    return key_averages
