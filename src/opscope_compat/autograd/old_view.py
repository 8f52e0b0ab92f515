"""Shows a Trace of the core as the events and rows that torch 1.12.1 would have made."""

import json
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from opscope.analysis.ops.averages import SUMMED, Average, Grouping
from opscope.results.averages import key_averages
from opscope.results.chrome import write_chrome_trace
from opscope.results.events import Events
from opscope.trace.events import AllocationEvent, Event, SpanEvent
from opscope.trace.records import BACKWARD_SCOPE, EventKind
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath
from opscope_compat.autograd.event_list import EventList
from opscope_compat.autograd.events import BLANK_ROW, DESCRIBING, FunctionEvent, FunctionEventAvg
from opscope_compat.autograd.raw_views import TraceActivityItem, TreeNode
from opscope_compat.members import with_old_members
from opscope_compat.moves import Owner

_INSTANCE_NUMBER = re.compile(r"^(nn\.Module: .*)_\d+$")
_HIDDEN_FRAMES = (
    ("autograd/__init__", "_make_grads"),
    ("autograd/__init__", "backward"),
    ("torch/tensor", "backward"),
    ("_internal/common_utils", "prof_"),
)
_NEWER_FIELDS = (
    "activity_type",
    "concrete_inputs",
    "device_resource_id",
    "input_dtypes",
    "is_user_annotation",
    "kwinputs",
    "overload_name",
    "structured_input_shapes",
    "structured_input_strides",
)
"""Fields of an event that code written for today's torch may read under the shim."""
_METADATA_FIELD = "_metadata_json" if hasattr(FunctionEvent, "metadata_json") else "metadata_json"
"""Newer torch turned the field `metadata_json` into a property that warns."""
_FORWARD_TO_BACKWARD = 1
_HOST_TO_DEVICE = 2
NO_FLOW = (0, 0, False)
Flow = tuple[int, int, bool]
"""An arrow in the trace: its id, its type, and whether it starts at the event."""


def is_shown_frame(entry: str) -> bool:
    return not any(path in entry and function in entry for path, function in _HIDDEN_FRAMES)


def old_stack(stack: list[str]) -> list[str]:
    """Return the frames as torch 1.12.1 did: outermost first, and one unnumbered frame for a module call."""
    outermost_first = stack[-2::-1]  # old torch left out the outermost frame
    shown = (
        frame for frame in outermost_first if is_shown_frame(frame) and not frame.endswith(": _call_impl")
    )
    return [_INSTANCE_NUMBER.sub(r"\1", frame) for frame in shown]


def _is_label_on_device(item: Any) -> bool:
    """Return whether this is a label's copy on the device. Old code would count its kernels' time twice."""
    return bool(item.is_user_annotation and item.device_type.name != "CPU")


def _forward_link(view: Event) -> tuple[int, int]:
    """Return the sequence number and forward thread. In old torch, the engine's own ranges had neither."""
    if view.name.startswith("autograd::engine::evaluate_function: "):
        return -1, 0
    return view.sequence_nr, view.fwd_thread


def _in_whole_microseconds(trace: Trace) -> Trace:
    """Return the trace with all starts and ends rounded down, which keeps children inside their parents."""
    spans = trace.spans
    rounded = replace(
        trace,
        spans=spans.with_columns(start=spans.start // 1000 * 1000, end=spans.end // 1000 * 1000),
        info=replace(trace.info, start_ns=trace.info.start_ns // 1000 * 1000),
    )
    if len(trace.allocations):
        vars(rounded.tree)["memory"] = trace.tree.memory  # only exact times show which op allocated
    return rounded


def flows_of(trace: Trace) -> dict[int, Flow]:
    """Return the flow of each span that has one, keyed by the span's row."""
    flows = {}
    is_node = trace.per_signature(signature.scope == BACKWARD_SCOPE for signature in trace.signatures)
    if is_node.any():
        forward_op = trace.tree.forward_op
        for number, row in enumerate(np.flatnonzero(is_node & (forward_op != NONE)).tolist(), 1):
            flows[forward_op.item(row)] = (number, _FORWARD_TO_BACKWARD, True)
            flows[row] = (number, _FORWARD_TO_BACKWARD, False)
    for row in np.flatnonzero(trace.spans.link != NONE).tolist():
        view = SpanEvent.at(trace, row)
        if number := view.args.get("correlation"):
            flows[row] = (number, _HOST_TO_DEVICE, view.kind is not EventKind.DEVICE)
    return flows


def _cause_id(view: Event) -> int:
    cause = view.caused_by if isinstance(view, SpanEvent) else None
    return 0 if cause is None else cause.id


def with_record_function_ids(trace: Trace) -> Trace:
    """Make the export write `Record function id`, which readers of today's traces expect even when it is 0."""
    return replace(trace, spans=trace.spans.with_columns(record_id=trace.spans.record_id))


class OldView:
    """The old results of one recording. It creates event objects only when `events` is read."""

    def __init__(self, trace: Trace) -> None:
        self.exact = trace
        self._event_of_view: dict[Event, FunctionEvent] = {}
        self._summed: dict[tuple[Any, ...], list[dict[str, Any]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OldView, (self.exact,)

    @cached_property
    def trace(self) -> Trace:
        return _in_whole_microseconds(self.exact)

    def _list(self, items: Any) -> EventList:
        info = self.exact.info
        return EventList(
            items, use_device=info.device, profile_memory=info.profile_memory, with_flops=info.with_flops
        )

    @cached_property
    def flows(self) -> dict[int, Flow]:
        return flows_of(self.exact)

    @cached_property
    def events(self) -> EventList:
        stack_of = cache(lambda frame: old_stack(self.trace.stack(frame)))
        created = self._event_of_view
        for view in Events(self.trace):
            if self.trace.info.device and _is_label_on_device(view):
                continue
            start, end = view.time_range
            sequence_nr, fwd_thread = _forward_link(view)
            is_span = isinstance(view, SpanEvent)
            event = created[view] = FunctionEvent(
                view.id,
                view.name,
                view.thread,
                int(start),
                int(end),
                fwd_thread=fwd_thread,
                input_shapes=view.input_shapes,
                stack=list(stack_of(view.frame)) if is_span else [],
                scope=view.scope,
                cpu_memory_usage=view.cpu_memory_usage,
                device_memory_usage=view.device_memory_usage,
                is_async=view.is_async,
                sequence_nr=sequence_nr,
                device_type=view.device_type,
                device_index=view.device_index if view.kind is EventKind.DEVICE else 0,
                is_legacy=view.is_legacy,
                flops=view.flops if is_span else None,
                trace_name=view.trace_name if is_span else None,
                use_device=self.trace.info.device,
            )
            if is_span:
                self._add_newer_fields(event, view)
            else:
                event.overload_name = ""
                event.is_user_annotation = False
            for kernel in view.kernels if self.trace.info.device else ():
                event.append_kernel(kernel.name, kernel.device, int(kernel.duration))
        for view, event in created.items():
            if view.cpu_parent in created:
                event.cpu_parent = created[view.cpu_parent]
                event.cpu_parent.cpu_children.append(event)
        events = self._list(created.values())
        events._tree_built = True  # noqa: SLF001
        return events

    def _add_newer_fields(self, event: FunctionEvent, view: Event) -> None:
        for name in _NEWER_FIELDS:
            setattr(event, name, getattr(view, name))
        event.__dict__[_METADATA_FIELD] = ""
        event.linked_correlation_id = _cause_id(view) if self.exact.info.device else 0
        event.external_id = event.linked_correlation_id or event.id
        event.flow_id, event.flow_type, event.flow_start = self.flows.get(view.row, NO_FLOW)

    def _event_at(self, span: int) -> FunctionEvent:
        self.events  # noqa: B018  (creates the events)
        return self._event_of_view[SpanEvent.at(self.trace, span)]

    def key_averages(self, by_shape: bool, stack_depth: int, by_overload: bool) -> EventList:
        """Return new rows at each call, because callers edit them. The sums are computed only once."""
        options = (bool(by_shape), stack_depth, bool(by_overload))
        if options not in self._summed:
            self._summed[options] = self._sum(*options)
        rows = []
        for fields in self._summed[options]:
            row = object.__new__(FunctionEventAvg)
            row.__dict__ = fields | {"stack": fields["stack"].copy()}
            if by_shape:
                row.input_shapes = [list(shape) for shape in row.input_shapes]
            rows.append(row)
        return self._list(rows)

    def _sum(self, by_shape: bool, stack_depth: int, by_overload: bool) -> list[dict[str, Any]]:
        stack_part = (lambda stack: old_stack(stack)[:stack_depth]) if stack_depth > 0 else None
        averages = key_averages(self.trace, Grouping(by_shape, by_overload, stack_part, labels_apart=False))
        return [self._row_of(average).__dict__ for average in averages if not _is_label_on_device(average)]

    def _row_of(self, average: Average) -> FunctionEventAvg:
        row: FunctionEventAvg = object.__new__(FunctionEventAvg)
        row.__dict__ = BLANK_ROW | {name: getattr(average, name) for name in DESCRIBING}
        for name in SUMMED:
            setattr(row, name, round(getattr(average, name)))
        first_event = partial(self._event_at, average.first_event().row) if average.first_event else None
        row.defer_first_event(first_event, average.is_top_level)
        return row

    def python_rows(self) -> list[FunctionEventAvg]:
        """Return a row for each Python function. Their time is not taken off the rows of ops and labels."""
        rows: dict[str, FunctionEventAvg] = defaultdict(FunctionEventAvg)
        for call in Events(self.exact, [EventKind.PYTHON_CALL]):
            row = rows[call.key].add(call)
            row.input_shapes = ""
            row.stack = []
        return list(rows.values())

    def save_as_today(self, path: StrPath, metadata: dict[str, str]) -> None:
        """Write today's form of the trace, with gzip for a `.gz` name. Each value of `metadata` is JSON text."""
        values = {name: json.loads(text) for name, text in metadata.items()}
        trace = self.exact.with_info(metadata=self.exact.info.metadata | values)
        write_chrome_trace(with_record_function_ids(trace), path)

    def save(self, path: StrPath) -> None:
        """Write the old form of the trace, which is plain JSON whatever the name. Create a missing folder."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)

        def call_stack(frame: int) -> str:
            return "".join(f"{name};" for name in old_stack(self.trace.stack(frame)))

        trace = with_record_function_ids(self.trace)
        write_chrome_trace(trace, path, compress=False, whole_epoch_us=True, call_stack=call_stack)


def _always(make: Any) -> Any:
    return lambda self: make()


def _reading(attribute: str) -> Any:
    return lambda self: getattr(self._view, attribute)


@with_old_members(Owner.KINETO_EVENT)
class KinetoEvent:
    """Imitates torch's `_KinetoEvent`, for one event of the core."""

    def __init__(self, view: Event, flow: Flow = NO_FLOW) -> None:
        self._view = view
        self._flow = flow

    name = _reading("trace_name")
    start_ns = _reading("start_ns")
    end_ns = _reading("end_ns")
    device_index = _reading("device_index")
    device_resource_id = _reading("device_resource_id")
    start_thread_id = end_thread_id = _reading("thread")
    is_async = _reading("is_async")
    is_user_annotation = _reading("is_user_annotation")
    scope = _reading("scope")
    flops = _reading("flops")
    shapes = _reading("input_shapes")
    dtypes = _reading("input_dtypes")
    concrete_inputs = _reading("concrete_inputs")
    structured_input_shapes = _reading("structured_input_shapes")
    structured_input_strides = _reading("structured_input_strides")
    overload_name = _reading("overload_name")
    activity_type = _reading("activity_type")
    is_python_function = _reading("is_python_function")
    kwinputs = _reading("kwinputs")
    # The core does not record these, so they return torch's defaults.
    extra_meta = typed_metadata = _always(dict)
    metadata_json = _always(str)
    is_hidden_event = _always(bool)
    python_id = python_parent_id = python_module_id = privateuse1_elapsed_us = _always(lambda: -1)

    def correlation_id(self) -> int:
        return self._view.id if isinstance(self._view, SpanEvent) else 0

    def external_id(self) -> int:
        return self.linked_correlation_id() or self.correlation_id()

    def flow_id(self) -> int:
        return self._flow[0]

    def flow_type(self) -> int:
        return self._flow[1]

    def flow_start(self) -> bool:
        return self._flow[2]

    def sequence_nr(self) -> int:
        return _forward_link(self._view)[0]

    def fwd_thread_id(self) -> int:
        return _forward_link(self._view)[1]

    def duration_ns(self) -> int:
        return self._view.end_ns - self._view.start_ns

    def device_type(self) -> Any:
        view = self._view
        return view.memory_device_type if isinstance(view, AllocationEvent) else view.device_type

    def nbytes(self) -> int:
        return self._view.nbytes if isinstance(self._view, AllocationEvent) else 0

    def stack(self) -> list[str]:
        return old_stack(self._view.stack)

    def cuda_elapsed_us(self) -> int:
        return int(self._view.device_time_total) if self._view.is_legacy else -1

    def linked_correlation_id(self) -> int:
        return _cause_id(self._view)


@with_old_members(Owner.KINETO_RESULT)
class ProfilerResult:
    """Imitates torch's `_ProfilerResult`. `prof.kineto_results` is an object of this class."""

    def __init__(self, view: OldView) -> None:
        self.view = view

    def _views(self) -> list[Event]:
        trace = self.view.exact
        views: list[Event] = [SpanEvent.at(trace, row) for row in range(len(trace.spans))]
        views += [AllocationEvent.at(trace, row) for row in range(len(trace.allocations))]
        views.sort(key=lambda view: view.start_ns)
        return [view for view in views if not _is_label_on_device(view)]

    def events(self) -> list[KinetoEvent]:
        flows = self.view.flows
        return [
            KinetoEvent(view, flows.get(view.row, NO_FLOW) if isinstance(view, SpanEvent) else NO_FLOW)
            for view in self._views()
        ]

    def experimental_event_tree(self) -> list[TreeNode]:
        return [TreeNode(view) for view in self._views() if view.parent is None]

    def trace_activities(self) -> list[TraceActivityItem]:
        activities: list[TraceActivityItem] = []
        by_id: dict[int, TraceActivityItem] = {}
        for event in self.events():
            activities.append(TraceActivityItem(event, by_id.get(event.linked_correlation_id())))
            if event.correlation_id():
                by_id[event.correlation_id()] = activities[-1]
        return activities

    def trace_start_ns(self) -> int:
        return self.view.exact.info.start_ns

    def save(self, path: StrPath) -> None:
        self.view.save(path)
