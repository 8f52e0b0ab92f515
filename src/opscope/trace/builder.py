"""Makes a Trace from events that arrive one at a time, in any order."""

from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from opscope.trace.contents import TraceInfo
from opscope.trace.nesting import enclosing
from opscope.trace.numbering import Item as Item
from opscope.trace.numbering import Numbering as Numbering
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Spans
from opscope.trace.trace import Trace, nested


def _columns(names: tuple[str, ...], rows: list[tuple[int, ...]], schema: dict[str, Any]) -> dict[str, Array]:
    matrix = np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * len(names)).reshape(-1, len(names))
    return {
        name: matrix[:, at].astype(schema[name].dtype)
        for at, name in enumerate(names)
        if at == 0 or (matrix[:, at] != schema[name].default).any()
    }


class TraceBuilder:
    """The `add_` methods take the columns' names. Rows are kept as plain tuples, since there may be millions."""

    SPAN_FIELDS = (
        "start",
        "end",
        "signature",
        "track",
        "sequence",
        "forward_thread",
        "is_async",
        "values",
        "args",
        "device_ns",
    )
    ALLOCATION_FIELDS = (
        "time",
        "track",
        "address",
        "bytes",
        "total_allocated",
        "total_reserved",
        "device_type",
        "device_index",
        "failed",
    )
    CALL_FIELDS = ("start", "end", "track", "frame")

    def __init__(self) -> None:
        self.signatures: Numbering[Signature] = Numbering()
        self.tracks: Numbering[Track] = Numbering()
        self.texts: Numbering[str] = Numbering()
        self.functions: Numbering[Frame] = Numbering()
        """A call's `frame` is a number from here. Call paths are worked out from the nesting."""
        self.spans: list[tuple[int, ...]] = []
        self.allocations: list[tuple[int, ...]] = []
        self.calls: list[tuple[int, ...]] = []
        self.links: dict[int, int] = {}
        """From a position in `spans` to that of the op which caused it."""
        self.correlations: dict[int, int] = {}
        """From a position in `spans` to its value in that column."""
        self.record_ids: dict[int, int] = {}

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
        """Returns the span's position, by which `links` knows it."""
        self.spans.append(
            (start, end, signature, track, sequence, forward_thread, is_async, values, args, device_ns)
        )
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
        self.allocations.append(
            (time, track, address, nbytes, total_allocated, total_reserved, device_type, device_index, failed)
        )

    def add_call(self, *, start: int, end: int, track: int, function: Frame) -> int:
        self.calls.append((start, end, track, self.functions[function]))
        return len(self.calls) - 1

    def set_function(self, call: int, function: Frame) -> None:
        start, end, track, _ = self.calls[call]
        self.calls[call] = (start, end, track, self.functions[function])

    def build(self, info: TraceInfo) -> Trace:
        spans = Spans(_columns(self.SPAN_FIELDS, self.spans, Spans.schema()))
        for name, sparse in (
            ("link", self.links),
            ("correlation", self.correlations),
            ("record_id", self.record_ids),
        ):
            if sparse:
                spec = Spans.schema()[name]
                values = np.full(len(spans), spec.default, spec.dtype)
                values[list(sparse)] = list(sparse.values())
                spans = spans.with_columns(**{name: values})
        trace = Trace(
            info=info,
            spans=nested(spans),
            allocations=Allocations(_columns(self.ALLOCATION_FIELDS, self.allocations, Allocations.schema())),
            signatures=list(self.signatures),
            tracks=list(self.tracks),
            texts=list(self.texts),
        )
        if not self.calls:
            return trace
        return with_calls(
            trace, Calls(_columns(self.CALL_FIELDS, self.calls, Calls.schema())), list(self.functions)
        )


def with_calls(trace: Trace, calls: Calls, functions: Sequence[Frame]) -> Trace:
    """The calls come in any order, and each one's `frame` is a position in `functions`."""
    calls = nested(calls)
    paths: Numbering[tuple[int, int]] = Numbering()
    path_of_call = array("i", [NONE]) * (len(calls) + 1)
    for row, (function, parent) in enumerate(zip(calls.frame.copy().data, calls.parent.data, strict=True)):
        path_of_call[row] = paths[function, path_of_call[parent]]
    frame = np.frombuffer(path_of_call, np.int32)

    def frames_at(times: Array, tracks: Array) -> Array:
        found: Array = frame[enclosing(calls.start, calls.end, calls.track, times, tracks)]
        return found

    spans, allocations = trace.spans, trace.allocations
    return replace(
        trace,
        calls=calls.with_columns(frame=frame[:-1]),
        frames=[functions[function]._replace(parent=parent) for function, parent in paths],
        spans=spans.with_columns(frame=frames_at(spans.start, spans.track)),
        allocations=allocations.with_columns(frame=frames_at(allocations.time, allocations.track)),
    )
