"""Views of single events, made on demand, with torch.profiler's attribute names and units."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from typing_extensions import Self

from opscope.pickling import public
from opscope.trace.records import (
    COLLECTIVE_NAME,
    HOST_MEMORY,
    MEMORY_NAME,
    OUT_OF_MEMORY_NAME,
    EventKind,
    Signature,
    Track,
    device_type_of,
)
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace
from opscope.units import Timed


class Interval(NamedTuple):
    """Microseconds since the recording began."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


class Kernel(NamedTuple):
    name: str
    device: int
    duration: float


def _cell(column: str) -> Any:
    return property(lambda self: getattr(self._table, column).item(self.row))


def _of_signature(attribute: str) -> Any:
    return property(lambda self: getattr(self.signature, attribute))


def _as_lists(nested: Any) -> Any:
    return [_as_lists(item) for item in nested] if isinstance(nested, tuple) else nested


@public
class Event(Timed):
    """What all kinds of event have. Attributes that do not apply to a kind are zero or empty."""

    count = 1
    node_id = -1
    is_remote = False
    is_async = False
    sequence_nr = -1
    fwd_thread = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    device_time_total: float = 0
    self_device_time_total: float = 0
    cpu_memory_usage = 0
    self_cpu_memory_usage = 0
    device_memory_usage = 0
    self_device_memory_usage = 0

    if TYPE_CHECKING:
        _table: Any
        signature: Signature
        start_ns: int
        end_ns: int
        id: int

    def __init__(self, trace: Trace, row: int) -> None:
        self.trace = trace
        self.row = row

    @classmethod
    def at(cls, trace: Trace, row: int) -> Self:
        """The one view of that row, so that views can be compared with `is`."""
        view: Self | None = trace.tree.views.get((cls, row))
        if view is None:
            view = trace.tree.views[cls, row] = cls(trace, row)
        return view

    @classmethod
    def at_or_none(cls, trace: Trace, row: int) -> Self | None:
        return None if row == NONE else cls.at(trace, row)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).at, (self.trace, self.row)

    def __repr__(self) -> str:
        """As torch's was when it still said `cuda`, since migrated code prints events."""
        start, end = self.time_range
        return (
            f"<FunctionEvent id={self.id} name={self.name} device_type={self.device_type} node_id={self.node_id} "
            f"cpu_time={self.cpu_time_str} start_us={start} end_us={end} "
            f"cpu_children={[child.id for child in self.cpu_children]} cuda_time={self.device_time_str} "
            f"name={self.name} thread={self.thread} input_shapes={self.input_shapes} "
            f"cpu_memory_usage={self.cpu_memory_usage} cuda_memory_usage={self.device_memory_usage} "
            f"is_async={self.is_async} is_remote={self.is_remote} seq_nr={self.sequence_nr} is_legacy={self.is_legacy}>"
        )

    kind: EventKind = _of_signature("kind")
    name: str = _of_signature("key")
    key: str = _of_signature("key")
    trace_name: str = _of_signature("name")
    overload_name: str = _of_signature("overload_name")
    activity_type: str = _of_signature("category")
    scope: int = _of_signature("scope")
    flops: int = _of_signature("flops")
    input_shapes: list[list[int]] = _of_signature("input_shapes")
    is_legacy: bool = _of_signature("timed_by_events")
    is_user_annotation: bool = _of_signature("is_user_annotation")
    frame: int = _cell("frame")
    """The position of its call path in the trace's frames."""

    @property
    def input_dtypes(self) -> list[str]:
        return list(self.signature.dtypes)

    @property
    def structured_input_shapes(self) -> Any:
        return _as_lists(self.signature.dims)

    @property
    def structured_input_strides(self) -> Any:
        return _as_lists(self.signature.strides)

    @property
    def concrete_inputs(self) -> Any:
        return []

    @property
    def kwinputs(self) -> dict[str, Any]:
        return {}

    @property
    def is_python_function(self) -> bool:
        return self.kind is EventKind.PYTHON_CALL

    @property
    def track(self) -> Track:
        track: Track = self.trace.tracks[self._table.track.item(self.row)]
        return track

    @property
    def thread(self) -> int:
        return self.track.thread

    @property
    def device_resource_id(self) -> int | str:
        """The system's id of the thread, or the device's stream."""
        return self.track.tid

    @property
    def device_index(self) -> Any:
        return self.track.pid

    @property
    def device_type(self) -> Any:
        return device_type_of(self.signature.device_type)

    @property
    def use_device(self) -> str | None:
        return self.trace.info.device

    @property
    def time_range(self) -> Interval:
        origin = self.trace.info.start_ns
        return Interval((self.start_ns - origin) / 1000, (self.end_ns - origin) / 1000)

    @property
    def stack(self) -> list[str]:
        """The Python calls around the event, innermost first."""
        return self.trace.stack(self.frame)

    @property
    def module(self) -> Any:
        """The innermost nn.Module being called, as a ModuleInfo. A backward op has its forward op's."""
        return self._owner(self.trace.tree.module_of_frame)

    @property
    def optimizer(self) -> Any:
        """The optimizer whose step this is part of, as an OptimizerInfo."""
        return self._owner(self.trace.tree.optimizer_of_frame)

    def _owner(self, of_frame: Any) -> Any:
        number = of_frame.item(self.frame)
        return None if number == NONE else self.trace.owners[number]

    @property
    def parent(self) -> "Event | None":
        return None

    @property
    def children(self) -> "list[Event]":
        return []

    @property
    def cpu_parent(self) -> "SpanEvent | None":
        return None

    @property
    def cpu_children(self) -> "list[SpanEvent]":
        return []

    @property
    def is_top_level(self) -> bool:
        return self.cpu_parent is None

    @property
    def kernels(self) -> list[Kernel]:
        return []


def _microseconds(tree_column: str) -> Any:
    return property(lambda self: getattr(self.trace.tree, tree_column).item(self.row) / 1000 or 0)


def _computed(read: Any) -> Any:
    return property(read)


class SpanEvent(Event):
    """An op, a label, a device activity or a plug-in's event."""

    _table = _computed(lambda self: self.trace.spans)
    signature = _computed(lambda self: self.trace.signatures[self._table.signature.item(self.row)])
    id = _computed(lambda self: self.row + 1)
    start_ns = _cell("start")
    end_ns = _cell("end")
    sequence_nr = _cell("sequence")
    fwd_thread = _cell("forward_thread")
    is_async = _computed(
        lambda self: self._table.is_async.item(self.row) and self.kind is not EventKind.DEVICE
    )
    cpu_time_total = _microseconds("cpu_ns")
    self_cpu_time_total = _microseconds("self_cpu_ns")
    device_time_total = _microseconds("device_ns")
    self_device_time_total = _microseconds("self_device_ns")
    cpu_memory_usage = _computed(lambda self: self.trace.tree.memory.host.item(self.row))
    device_memory_usage = _computed(lambda self: self.trace.tree.memory.device.item(self.row))
    self_cpu_memory_usage = _computed(lambda self: self.trace.tree.self_host_bytes.item(self.row))
    self_device_memory_usage = _computed(lambda self: self.trace.tree.self_device_bytes.item(self.row))

    @property
    def frame(self) -> int:  # type: ignore[override]
        tree = self.trace.tree
        cause = tree.link.item(self.row)
        return int(tree.frame.item(self.row if cause == NONE else cause))

    @property
    def concrete_inputs(self) -> Any:
        """The inputs that are numbers or short lists of them, with None for the others."""
        text = self._table.values.item(self.row)
        return [None] * len(self.signature.dims) if text == NONE else json.loads(self.trace.texts[text])

    @property
    def args(self) -> Any:
        """What else the source said of the event, such as a kernel's grid."""
        text = self._table.args.item(self.row)
        found = {} if text == NONE else json.loads(self.trace.texts[text])
        correlation = self._table.correlation.item(self.row)
        return found | {"correlation": correlation} if correlation else found

    @property
    def kwinputs(self) -> dict[str, Any]:
        """The keyword values of an op or a label, such as a compiled kernel's file and grid."""
        has_them = self.activity_type in ("cpu_op", "user_annotation") and self.name != COLLECTIVE_NAME
        return dict(self.args) if has_them else {}

    @property
    def cpu_parent(self) -> "SpanEvent | None":
        return SpanEvent.at_or_none(self.trace, self.trace.tree.parent.item(self.row))

    @property
    def cpu_children(self) -> "list[SpanEvent]":
        return [SpanEvent.at(self.trace, row) for row in self.trace.tree.children[self.row]]

    @property
    def caused_by(self) -> "SpanEvent | None":
        """The op that launched this kernel, or else its launch; or the op of a plug-in's event."""
        return SpanEvent.at_or_none(self.trace, self.trace.tree.link.item(self.row))

    @property
    def launch(self) -> "SpanEvent | None":
        """The runtime call that launched this kernel or copy."""
        return SpanEvent.at_or_none(self.trace, self.trace.tree.launch.item(self.row))

    @property
    def forward_op(self) -> "SpanEvent | None":
        return SpanEvent.at_or_none(self.trace, self.trace.tree.forward_op.item(self.row))

    @property
    def parent(self) -> "SpanEvent | None":
        return self.cpu_parent or self.caused_by

    @property
    def children(self) -> list[Event]:
        """The ops, allocations, kernels and plug-in events directly under this one, in order of time."""
        found: list[Event] = [*self.cpu_children, *(event for event in self._caused if event.parent is self)]
        found += [AllocationEvent.at(self.trace, row) for row in self.trace.tree.allocations_of[self.row]]
        return sorted(found, key=lambda event: event.start_ns)

    @property
    def _caused(self) -> "list[SpanEvent]":
        return [SpanEvent.at(self.trace, row) for row in self.trace.tree.linked[self.row]]

    @property
    def kernels(self) -> list[Kernel]:
        if self.is_legacy:
            return [Kernel(self.name, self.device_index, self.device_time_total)]
        launched = (event for event in self._caused if self.trace.tree.is_kernel[event.row])
        return [Kernel(event.name, event.device_index, event.device_time_total) for event in launched]


class AllocationEvent(Event):
    """An allocation, a free (negative `nbytes`), or an allocation that failed."""

    _table = _computed(lambda self: self.trace.allocations)
    frame = _computed(lambda self: self.trace.tree.allocation_frame.item(self.row))
    id = _computed(lambda self: len(self.trace.spans) + self.row + 1)
    start_ns = end_ns = _cell("time")
    nbytes: int = _cell("bytes")
    address: int = _cell("address")
    total_allocated: int = _cell("total_allocated")
    total_reserved: int = _cell("total_reserved")
    device_index = _cell("device_index")
    _taken = _computed(lambda self: 0 if self._table.failed.item(self.row) else self.nbytes)
    _on_host = _computed(lambda self: self._table.device_type.item(self.row) in HOST_MEMORY)
    cpu_memory_usage = self_cpu_memory_usage = _computed(lambda self: self._taken if self._on_host else 0)
    device_memory_usage = self_device_memory_usage = _computed(
        lambda self: 0 if self._on_host else self._taken
    )

    @cached_property
    def signature(self) -> Signature:  # type: ignore[override]
        if self._table.failed.item(self.row):
            return Signature(OUT_OF_MEMORY_NAME, EventKind.OUT_OF_MEMORY, "cpu_instant_event")
        return Signature(MEMORY_NAME, EventKind.ALLOCATION, "cpu_instant_event")

    @property
    def memory_device_type(self) -> Any:
        """Where the memory is. `device_type` is CPU, where the event happened."""
        return device_type_of(self._table.device_type.item(self.row))

    @property
    def parent(self) -> SpanEvent | None:
        return SpanEvent.at_or_none(self.trace, self.trace.tree.allocation_owner.item(self.row))


class PythonCall(Event):
    """A call of a Python function or a built-in. These form a tree of their own, beside the ops."""

    _table = _computed(lambda self: self.trace.calls)
    id = _computed(lambda self: len(self.trace.spans) + len(self.trace.allocations) + self.row + 1)
    start_ns = _cell("start")
    end_ns = _cell("end")
    signature = _computed(
        lambda self: Signature(self.trace.frames[self.frame].name, EventKind.PYTHON_CALL, "python_function")
    )
    cpu_time_total = _computed(lambda self: (self.end_ns - self.start_ns) / 1000)
    self_cpu_time_total = _microseconds("self_call_ns")

    @property
    def parent(self) -> "PythonCall | None":
        return PythonCall.at_or_none(self.trace, self._table.parent.item(self.row))

    @property
    def children(self) -> list[Event]:
        return [PythonCall.at(self.trace, row) for row in self.trace.tree.call_children[self.row]]
