"""A core Trace as torch 1.12.1 would have shown it."""

import re
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from opscope.analysis.averages import SUMMED, Grouping
from opscope.files import StrPath
from opscope.results.averages import key_averages
from opscope.results.chrome import write_chrome_trace
from opscope.results.events import Events
from opscope.trace.events import AllocationEvent, Event, SpanEvent
from opscope.trace.records import EventKind
from opscope.trace.trace import Trace
from opscope_compat.autograd.event_list import EventList
from opscope_compat.autograd.events import DESCRIBING, FunctionEvent, FunctionEventAvg
from opscope_compat.members import with_old_members
from opscope_compat.moves import Owner

_INSTANCE_NUMBER = re.compile(r"^(nn\.Module: .*)_\d+$")
_HIDDEN_FRAMES = (
    ("autograd/__init__", "_make_grads"),
    ("autograd/__init__", "backward"),
    ("torch/tensor", "backward"),
    ("_internal/common_utils", "prof_"),
)
_NEWER_FIELDS = ("is_user_annotation", "overload_name", "concrete_inputs", "device_resource_id")
"""For code that is written for today's torch but runs under the shim."""


def is_shown_frame(frame: str) -> bool:
    return not any(path in frame and function in frame for path, function in _HIDDEN_FRAMES)


def old_stack(stack: list[str]) -> list[str]:
    """Outermost first, without the very outermost, and with each module call as one unnumbered frame."""
    frames = (
        frame for frame in stack[-2::-1] if is_shown_frame(frame) and not frame.endswith(": _call_impl")
    )
    return [_INSTANCE_NUMBER.sub(r"\1", frame) for frame in frames]


def _is_label_on_device(item: Any) -> bool:
    """Today's torch repeats a label over its kernels, which old sums of device time would count twice."""
    return bool(item.is_user_annotation and item.device_type.name != "CPU")


def _forward_link(view: Event) -> tuple[int, int]:
    """Sequence number and forward thread, which a backward op had but not the engine's range around it."""
    if view.name.startswith("autograd::engine::evaluate_function: "):
        return -1, 0
    return view.sequence_nr, view.fwd_thread


def _in_whole_microseconds(trace: Trace) -> Trace:
    """Rounding both ends down keeps children inside parents. Memory is attributed before the rounding."""
    spans = trace.spans
    rounded = replace(
        trace,
        spans=spans.with_columns(start=spans.start // 1000 * 1000, end=spans.end // 1000 * 1000),
        info=replace(trace.info, start_ns=trace.info.start_ns // 1000 * 1000),
    )
    if len(trace.allocations):
        vars(rounded.tree)["memory"] = trace.tree.memory
    return rounded


class OldView:
    """Makes an object per event only when `events` is read."""

    def __init__(self, trace: Trace) -> None:
        self.exact = trace
        self._by_view: dict[Event, FunctionEvent] = {}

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
    def events(self) -> EventList:
        stack_of = cache(lambda frame: old_stack(self.trace.stack(frame)))
        made = self._by_view
        for view in Events(self.trace):
            if self.trace.info.device and _is_label_on_device(view):
                continue
            start, end = view.time_range
            sequence_nr, fwd_thread = _forward_link(view)
            is_span = isinstance(view, SpanEvent)
            event = made[view] = FunctionEvent(
                *(view.id, view.name, view.thread, int(start), int(end), fwd_thread, view.input_shapes),
                stack=list(stack_of(view.frame)) if is_span else [],
                scope=view.scope,
                cpu_memory_usage=view.cpu_memory_usage,
                device_memory_usage=view.device_memory_usage,
                is_async=view.is_async,
                sequence_nr=sequence_nr,
                device_type=view.device_type,
                device_index=view.device_index if view.kind is EventKind.DEVICE else 0,
                is_legacy=view.is_legacy,
                flops=view.flops,
                trace_name=view.trace_name if is_span else None,
            )
            for name in _NEWER_FIELDS:
                setattr(event, name, getattr(view, name))
            for kernel in view.kernels if self.trace.info.device else ():
                event.append_kernel(kernel.name, kernel.device, int(kernel.duration))
        for view, event in made.items():
            if view.cpu_parent in made:
                event.cpu_parent = made[view.cpu_parent]
                event.cpu_parent.cpu_children.append(event)
        events = self._list(made.values())
        events._tree_built = True
        return events

    def _event_for(self, view: Any) -> FunctionEvent:
        self.events  # noqa: B018
        return self._by_view[view()]

    def key_averages(self, by_shape: bool, stack_depth: int, by_overload: bool) -> EventList:
        part = (lambda stack: old_stack(stack)[:stack_depth]) if stack_depth > 0 else None
        rows = []
        for average in key_averages(self.trace, Grouping(by_shape, by_overload, part, labels_apart=False)):
            if _is_label_on_device(average):
                continue
            row = FunctionEventAvg()
            for name in (*DESCRIBING, "is_user_annotation", "overload_name"):
                setattr(row, name, getattr(average, name))
            for name in SUMMED:
                setattr(row, name, round(getattr(average, name)))
            row._starts_top_level = average.is_top_level
            row._first_event = average.first_event and partial(self._event_for, average.first_event)
            rows.append(row)
        return self._list(rows)

    def save(self, path: StrPath) -> None:
        """Plain JSON whatever the name, as old Kinetos wrote. They wrote nothing to a missing folder."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)

        def call_stack(frame: int) -> str:
            return "".join(f"{name};" for name in old_stack(self.trace.stack(frame)))

        write_chrome_trace(self.trace, path, compress=False, whole_epoch_us=True, call_stack=call_stack)


def _reading(attribute: str) -> Any:
    return lambda self: getattr(self._view, attribute)


@with_old_members(Owner.KINETO_EVENT)
class KinetoEvent:
    """The methods of torch's `_KinetoEvent`, over one of our events."""

    def __init__(self, view: Event) -> None:
        self._view = view

    name = _reading("trace_name")
    start_ns = _reading("start_ns")
    end_ns = _reading("end_ns")
    correlation_id = _reading("id")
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
        cause = self._view.caused_by if isinstance(self._view, SpanEvent) else None
        return 0 if cause is None else cause.id


@with_old_members(Owner.KINETO_RESULT)
class ProfilerResult:
    """The methods of torch's `_ProfilerResult`: what `prof.kineto_results` is."""

    def __init__(self, view: OldView) -> None:
        self.view = view

    def events(self) -> list[KinetoEvent]:
        trace = self.view.exact
        views: list[Event] = [SpanEvent.at(trace, row) for row in range(len(trace.spans))]
        views += [AllocationEvent.at(trace, row) for row in range(len(trace.allocations))]
        views.sort(key=lambda view: view.start_ns)
        return [KinetoEvent(view) for view in views if not _is_label_on_device(view)]

    def trace_start_ns(self) -> int:
        return self.view.exact.info.start_ns

    def save(self, path: StrPath) -> None:
        self.view.save(path)
