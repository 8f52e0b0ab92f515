"""A core Trace as today's torch shows its own results."""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NoReturn

from torch.autograd import profiler_util

from opscope.analysis.ops.averages import DESCRIBING, SUMMED, Average
from opscope.results.chrome import write_chrome_trace
from opscope.trace.events import AllocationEvent, Event, PythonCall, SpanEvent
from opscope.trace.records import COLLECTIVE_NAME, LAUNCH_CATEGORIES, EventKind
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath
from opscope_compat.autograd.old_view import KinetoEvent, OldView, with_record_function_ids


class Row(profiler_util.FunctionEventAvg):  # type: ignore[misc]
    """Its first event's parent and children need all the events, which are made only if those are read."""

    __slots__ = ("_profile",)  # and so not in `vars()`
    cpu_parent: Any
    cpu_children: Any

    def __getattr__(self, name: str) -> Any:
        if name not in ("cpu_parent", "cpu_children") or not hasattr(self, "_profile"):
            raise AttributeError(f"'FunctionEventAvg' object has no attribute {name!r}")
        like_this = (
            event
            for event in self._profile.function_events
            if (event.key, event.device_type) == (self.key, self.device_type)
            and self.input_shapes in ("", event.input_shapes)
        )
        first = next(like_this, None)
        self.cpu_parent, self.cpu_children = (first.cpu_parent, first.cpu_children) if first else (None, [])
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        return {"cpu_parent": None, "cpu_children": [], **vars(self)}


def rows_like_torchs(averages: Iterable[Average], profile: Any) -> Any:
    rows = profiler_util.EventList(
        use_device=profile.use_device, profile_memory=profile.profile_memory, with_flops=profile.with_flops
    )
    for average in averages:
        row: Any = Row()
        for name in (*DESCRIBING, *SUMMED):
            setattr(row, name, getattr(average, name))
        del row.cpu_parent, row.cpu_children
        row._profile = profile  # noqa: SLF001
        rows.append(row)
    return rows


class TodaysEvent(KinetoEvent):
    """Where today's `_KinetoEvent` answers otherwise than the old one."""

    def _op_id(self) -> int:
        cause = getattr(self._view, "caused_by", None)
        return 0 if cause is None or cause.activity_type in LAUNCH_CATEGORIES else int(cause.id)

    def _details(self) -> dict[str, Any]:
        view = self._view
        return dict(view.args) if isinstance(view, SpanEvent) and not view.kwinputs else {}

    def _is_range(self) -> bool:
        return self._view.activity_type in ("cpu_op", "user_annotation")

    def correlation_id(self) -> int:
        if self._is_range():
            return self._view.id
        return self._op_id() if self._view.is_user_annotation else int(self._details().get("correlation", 0))

    def linked_correlation_id(self) -> int:
        return 0 if self._view.is_user_annotation else self._op_id()

    def external_id(self) -> int:
        return self._view.id if self._is_range() else self._op_id()

    def sequence_nr(self) -> int:
        return self._view.sequence_nr

    def fwd_thread_id(self) -> int:
        return self._view.fwd_thread

    def stack(self) -> list[str]:
        return self._view.stack if self._is_range() else []

    def typed_metadata(self) -> dict[str, Any]:
        return self._details()

    def metadata_json(self) -> str:
        return json.dumps(self._details())[1:-1]

    def extra_meta(self) -> dict[str, str]:
        is_described = self._view.kind is EventKind.DEVICE or self._view.name == COLLECTIVE_NAME
        details = self._details() if is_described else {}
        return {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in details.items()
        }

    def python_id(self) -> int:
        return self._view.row + 1 if isinstance(self._view, PythonCall) else -1

    def python_parent_id(self) -> int:
        parent = self._view.parent if isinstance(self._view, PythonCall) else None
        return -1 if parent is None else parent.row + 1

    def python_module_id(self) -> int:
        view = self._view
        return (
            view.trace.frames[view.frame].owner
            if view.name.startswith("nn.Module: ") and view.is_python_function
            else -1
        )


class Result:
    """What `prof.profiler.kineto_results` is."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def _events(self) -> list[TodaysEvent]:
        trace, flows = self.trace, OldView(self.trace).flows
        others: list[Event] = [AllocationEvent.at(trace, row) for row in range(len(trace.allocations))]
        others += (PythonCall.at(trace, row) for row in range(len(trace.calls)))
        events = [
            TodaysEvent(SpanEvent.at(trace, row), flows.get(row, (0, 0, False)))
            for row in range(len(trace.spans))
        ]
        return sorted([*events, *map(TodaysEvent, others)], key=lambda event: event.start_ns())

    def events(self) -> list[TodaysEvent]:
        return list(self._events)

    def trace_start_ns(self) -> int:
        return self.trace.info.start_ns

    def save(self, path: StrPath) -> None:
        write_chrome_trace(with_record_function_ids(self.trace), path, compress=False)

    def experimental_event_tree(self) -> NoReturn:
        raise RuntimeError(
            "the event tree and the memory timeline need torch's own collector, and this profile was recorded by "
            "opscope: run without --fast, or use prof.profiler.result.memory()"
        )
