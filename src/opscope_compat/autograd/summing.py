"""Rows from event objects. It reads each event's fields once, where the properties would walk its children again."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from torch.autograd import DeviceType

from opscope_compat.members import is_customized

_CPU = int(DeviceType.CPU)
_computed = attrgetter(
    "key",
    "cpu_time_total",
    "device_time_total",
    "self_cpu_time_total",
    "self_device_time_total",
    "self_cpu_memory_usage",
    "self_device_memory_usage",
)
_totals = attrgetter("cpu_time_total", "device_time_total", "cpu_memory_usage", "device_memory_usage")
_selves = attrgetter(
    "self_cpu_time_total", "self_device_time_total", "self_cpu_memory_usage", "self_device_memory_usage"
)
_SUMS = (
    "cpu_time_total",
    "device_time_total",
    "cpu_memory_usage",
    "device_memory_usage",
    "self_cpu_time_total",
    "self_device_time_total",
    "self_cpu_memory_usage",
    "self_device_memory_usage",
    "count",
    "flops",
)


class Grouping(NamedTuple):
    by_shape: bool
    stack_depth: int
    by_overload: bool
    with_python_calls: bool


class Summer:
    """Sums for one pair of classes: ours, or torch's once the shim has added its members to them."""

    def __init__(
        self, event_class: Any, row_class: Any, blank_row: dict[str, Any], labels_apart: bool
    ) -> None:
        self._event_class = event_class
        self._row_class = row_class
        self._blank_row = blank_row
        self._labels_apart = labels_apart
        self._known_properties = _computed(event_class)

    def rows(self, events: Sequence[Any], grouping: Grouping) -> list[Any]:
        by_shape, depth, by_overload, with_python_calls = grouping
        groups: dict[tuple[Any, ...], tuple[Any, list[tuple[Any, ...]]]] = {}
        for event, device_type, amounts in self._amounts(events):
            if not with_python_calls and getattr(event, "is_python_function", False):
                continue
            identity = (
                event.key,
                event.node_id,
                device_type,
                event.is_legacy,
                self._labels_apart and event.is_user_annotation,
                getattr(event, "overload_name", "") if by_overload else "",
                by_shape and str(event.input_shapes),
                depth > 0 and tuple((event.stack or ())[:depth]),
            )
            if group := groups.get(identity):
                group[1].append(amounts)
            else:
                groups[identity] = event, [amounts]
        if is_customized(self._row_class, "__init__"):
            return [self._fill(self._row_class(), *group, grouping) for group in groups.values()]
        return [self._fill(self._new_row(), *group, grouping) for group in groups.values()]

    def _new_row(self) -> Any:
        row = object.__new__(self._row_class)
        row.__dict__ = self._blank_row.copy()
        return row

    def _amounts(self, events: Sequence[Any]) -> list[tuple[Any, int, tuple[Any, ...]]]:
        """Each event, its device type's number, and what it adds to `_SUMS`."""
        is_patched = _computed(self._event_class) != self._known_properties
        plain_class = None if is_patched else self._event_class
        totals: dict[int, tuple[Any, ...]] = {}
        found = []
        for event in reversed(events):  # children before their parents
            device_type = int(event.device_type)
            if type(event) is not plain_class or device_type != _CPU or event.is_async or event.kernels:
                own = totals[id(event)] = _totals(event)
                found.append((event, device_type, (*own, *_selves(event), event.count, event.flops or 0)))
                continue
            child_time = device_time = child_memory = child_device_memory = 0
            for child in event.cpu_children:
                of_child = totals.get(id(child)) or _totals(child)
                child_time += of_child[0]
                device_time += of_child[1]
                child_memory += of_child[2]
                child_device_memory += of_child[3]
            self_device_time = 0
            if device_time:  # whether it counts depends on the event, so ask it
                device_time, self_device_time = event.device_time_total, event.self_device_time_total
            time, memory = event.time_range.elapsed_us(), event.cpu_memory_usage
            device_memory = event.device_memory_usage
            amounts = totals[id(event)] = (
                time,
                device_time,
                memory,
                device_memory,
                time - child_time,
                self_device_time,
                memory - child_memory,
                device_memory - child_device_memory,
                event.count,
                event.flops or 0,
            )
            found.append((event, device_type, amounts))
        found.reverse()
        return found

    def _fill(self, row: Any, first: Any, amounts: list[tuple[Any, ...]], grouping: Grouping) -> Any:
        fields = row.__dict__
        sums = amounts[0] if len(amounts) == 1 else map(sum, zip(*amounts, strict=True))
        fields.update(zip(_SUMS, sums, strict=True))
        fields["cuda_time_total"] = fields["device_time_total"]
        fields["self_cuda_time_total"] = fields["self_device_time_total"]
        fields["cuda_memory_usage"] = fields["device_memory_usage"]
        fields["self_cuda_memory_usage"] = fields["self_device_memory_usage"]
        fields["key"] = first.key
        fields["node_id"] = first.node_id
        fields["scope"] = first.scope
        fields["device_type"] = first.device_type
        fields["use_device"] = first.use_device
        fields["is_async"] = first.is_async
        fields["is_remote"] = first.is_remote
        fields["is_legacy"] = first.is_legacy
        fields["is_user_annotation"] = getattr(first, "is_user_annotation", False)
        fields["cpu_parent"] = first.cpu_parent
        fields["cpu_children"] = first.cpu_children
        fields["input_shapes"] = first.input_shapes if grouping.by_shape else ""
        fields["overload_name"] = getattr(first, "overload_name", "") if grouping.by_overload else ""
        fields["stack"] = (first.stack or [])[: grouping.stack_depth] if grouping.stack_depth > 0 else []
        return row
