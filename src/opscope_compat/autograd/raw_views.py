"""The items of `experimental_event_tree()` and `trace_activities()`, built on the core's events."""

import json
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch

from opscope.trace.events import AllocationEvent, Event, SpanEvent
from opscope.trace.records import EventKind
from opscope_compat import torch_internals


class TreeNode:
    """Imitates torch's `_ProfilerEvent`, except that the `extra_fields` of an op have no `inputs`."""

    def __init__(self, view: Event, parent: "TreeNode | None" = None) -> None:
        self._view = view
        self.parent = parent
        self.id = view.id
        self.correlation_id = view.id if isinstance(view, SpanEvent) else 0
        self.name = view.trace_name
        self.overload_name = view.overload_name
        self.start_tid = view.thread
        self.start_time_ns = view.start_ns
        self.end_time_ns = view.end_ns
        self.duration_time_ns = view.end_ns - view.start_ns

    @cached_property
    def children(self) -> "list[TreeNode]":
        return [TreeNode(child, self) for child in self._view.children]

    @property
    def tag(self) -> Any:
        tags = torch_internals.EventType
        if isinstance(self._view, AllocationEvent):
            return tags.Allocation
        return tags.TorchOp if self._view.kind in (EventKind.OP, EventKind.LABEL) else tags.Kineto

    @cached_property
    def extra_fields(self) -> Any:
        view = self._view
        if not isinstance(view, AllocationEvent):
            scope = torch_internals.RecordScope(view.scope)
            return SimpleNamespace(name=view.trace_name, scope=scope, sequence_number=view.sequence_nr)
        index = None if view.device_index < 0 else view.device_index
        return SimpleNamespace(
            alloc_size=view.nbytes,
            ptr=view.address,
            total_allocated=view.total_allocated,
            total_reserved=view.total_reserved,
            device=torch.device(view.memory_device_type.name.lower(), index),
        )

    @property
    def typed(self) -> tuple[Any, Any]:
        return self.tag, self.extra_fields


def _calling(method: str) -> Any:
    return lambda self: getattr(self._event, method)()


class TraceActivityItem:
    """Imitates an item of torch's `trace_activities()`, for one of our `KinetoEvent`s."""

    def __init__(self, event: Any, linked: "TraceActivityItem | None") -> None:
        self._event = event
        self._linked = linked

    name = _calling("name")
    type = _calling("activity_type")
    timestamp = _calling("start_ns")
    duration = _calling("duration_ns")
    device_id = _calling("device_index")
    resource_id = _calling("device_resource_id")
    correlation_id = _calling("correlation_id")
    linked_correlation_id = _calling("linked_correlation_id")
    flow_id = _calling("flow_id")
    flow_type = _calling("flow_type")
    flow_start = _calling("flow_start")

    def linked_activity(self) -> "TraceActivityItem | None":
        return self._linked

    def metadata_json(self) -> str:
        """Return the op's inputs as the members of a JSON object, without the braces."""
        event = self._event
        inputs = {
            "Concrete Inputs": ["" if value is None else str(value) for value in event.concrete_inputs()],
            "Input type": event.dtypes(),
            "Input Strides": event.structured_input_strides(),
            "Input Dims": event.structured_input_shapes(),
        }
        return json.dumps(inputs)[1:-1] if event.dtypes() else ""
