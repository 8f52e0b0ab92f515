"""Builds a Trace from events that arrive one at a time, in any order."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from opscope.trace.contents import TraceInfo
from opscope.trace.nesting import enclosing
from opscope.trace.numbering import Numbering
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Calls, Spans
from opscope.trace.trace import SomeTable, Trace, nested

# These give the order of the values in the builder's rows.
_SPAN_COLUMNS = "start end signature track sequence forward_thread is_async values args device_ns"
_ALLOCATION_COLUMNS = (
    "time track address bytes total_allocated total_reserved device_type device_index failed"
)
_CALL_COLUMNS = "start end track frame"


def _table(cls: type[SomeTable], column_names: str, rows: list[tuple[int, ...]]) -> SomeTable:
    """Turn rows into a table. The first column is always stored, because it gives the table its length."""
    names = column_names.split()
    matrix = np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * len(names)).reshape(-1, len(names))
    columns = {}
    for name, values in zip(names, matrix.T, strict=True):
        if name == names[0] or (values != cls.schema()[name].default).any():
            columns[name] = values.astype(cls.schema()[name].dtype)
    return cls(columns)


class TraceBuilder:
    """Collects events in any order, and builds a `Trace` from them. A recorder or a file reader uses one.

    Times are nanoseconds since the Unix epoch. Events refer to signatures, tracks and texts by number. To get a
    number, look the value up: `builder.signatures[Signature("aten::mm")]` or `builder.tracks[Track(pid, tid)]`.
    """

    def __init__(self) -> None:
        self.signatures: Numbering[Signature] = Numbering()
        self.tracks: Numbering[Track] = Numbering()
        self.texts: Numbering[str] = Numbering()
        self.functions: Numbering[Frame] = Numbering()
        # Rows are plain tuples, because there may be millions of them.
        self.spans: list[tuple[int, ...]] = []
        self.allocations: list[tuple[int, ...]] = []
        self.calls: list[tuple[int, ...]] = []
        self.links: dict[int, int] = {}
        """Maps the position of a span to the position of the op that caused it."""
        self.correlations: dict[int, int] = {}
        """Maps the position of a span to the id that a launch shares with its kernel."""

    def add_span(
        self,
        *,
        start: int,
        end: int,
        signature: int,
        track: int,
        sequence: int = -1,
        forward_thread: int = 0,
        is_async: bool = False,
        values: int = NONE,
        args: int = NONE,
        device_ns: int = 0,
    ) -> int:
        """Add an op, a label or a device activity, and return its position. `Spans` describes the arguments."""
        row = (start, end, signature, track, sequence, forward_thread, is_async, values, args, device_ns)
        self.spans.append(row)
        return len(self.spans) - 1

    def add_allocation(
        self,
        *,
        time: int,
        track: int,
        nbytes: int,
        address: int = 0,
        total_allocated: int = 0,
        total_reserved: int = 0,
        device_type: int = 0,
        device_index: int = -1,
        failed: bool = False,
    ) -> None:
        """Add an allocation, or a free if `nbytes` is negative. `device_type` is the value of a `DeviceType`."""
        self.allocations.append(
            (time, track, address, nbytes, total_allocated, total_reserved, device_type, device_index, failed)
        )

    def add_call(self, *, start: int, end: int, track: int, function: Frame) -> int:
        """Add a Python call, and return its position. `build` finds its callers from the times."""
        self.calls.append((start, end, track, self.functions[function]))
        return len(self.calls) - 1

    def set_function(self, call: int, function: Frame) -> None:
        """Replace the function of the call at the position `call`."""
        start, end, track, _ = self.calls[call]
        self.calls[call] = (start, end, track, self.functions[function])

    def build(self, info: TraceInfo) -> Trace:
        """Return the trace. An event's parent is the innermost event that contains it on the same track."""
        spans = _table(Spans, _SPAN_COLUMNS, self.spans)
        for name, by_position in (("link", self.links), ("correlation", self.correlations)):
            if by_position:
                values = getattr(spans, name).copy()
                values[list(by_position)] = list(by_position.values())
                spans = spans.with_columns(**{name: values})
        trace = Trace(
            info=info,
            spans=nested(spans),
            allocations=_table(Allocations, _ALLOCATION_COLUMNS, self.allocations),
            signatures=list(self.signatures),
            tracks=list(self.tracks),
            texts=list(self.texts),
        )
        if not self.calls:
            return trace
        return with_calls(trace, _table(Calls, _CALL_COLUMNS, self.calls), list(self.functions))


def with_calls(trace: Trace, calls: Calls, functions: Sequence[Frame]) -> Trace:
    """Add Python calls, in any order, and their call paths. The `frame` of a call is a position in `functions`."""
    calls = nested(calls)
    paths: Numbering[tuple[int, int]] = Numbering()
    path_of_call = array("i", [NONE]) * (len(calls) + 1)
    for row, (function, parent) in enumerate(zip(calls.frame.copy().data, calls.parent.data, strict=True)):
        path_of_call[row] = paths[function, path_of_call[parent]]
    frame = np.frombuffer(path_of_call, np.int32)
    intervals = (calls.start, calls.end, calls.track)
    span_frame = frame[enclosing(*intervals, trace.spans.start, trace.spans.track)]
    allocation_frame = frame[enclosing(*intervals, trace.allocations.time, trace.allocations.track)]
    return replace(
        trace,
        calls=calls.with_columns(frame=frame[:-1]),
        frames=[functions[function]._replace(parent=parent) for function, parent in paths],
        spans=trace.spans.with_columns(frame=span_frame),
        allocations=trace.allocations.with_columns(frame=allocation_frame),
    )
