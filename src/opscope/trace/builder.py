"""Makes a Trace from events that arrive one at a time, in any order."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from opscope.trace.nesting import enclosing
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Spans
from opscope.trace.trace import Trace, TraceInfo, nested

Item = TypeVar("Item", bound=Hashable)


class Numbering(dict[Item, int], Generic[Item]):
    """Numbers each key on first use."""

    def __missing__(self, key: Item) -> int:
        self[key] = number = len(self)
        return number


def _columns(names: tuple[str, ...], rows: list[tuple[int, ...]], schema: dict[str, Any]) -> dict[str, Array]:
    matrix = np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * len(names)).reshape(-1, len(names))
    return {
        name: matrix[:, at].astype(schema[name].dtype)
        for at, name in enumerate(names)
        if at == 0 or (matrix[:, at] != schema[name].default).any()
    }


class TraceBuilder:
    """Rows are plain tuples, in the order of the field lists, since there may be millions."""

    SPAN_FIELDS = (
        *("start", "end", "signature", "track", "sequence", "forward_thread"),
        *("is_async", "values", "args", "device_ns"),
    )
    ALLOCATION_FIELDS = (
        *("time", "track", "address", "bytes", "total_allocated", "total_reserved"),
        *("device_type", "device_index", "failed"),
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

    def build(self, info: TraceInfo) -> Trace:
        spans = Spans(_columns(self.SPAN_FIELDS, self.spans, Spans.schema()))
        if self.links:
            link = np.full(len(spans), NONE, np.int32)
            link[list(self.links)] = list(self.links.values())
            spans = spans.with_columns(link=link)
        trace = Trace(
            info=info,
            spans=nested(spans),
            allocations=Allocations(_columns(self.ALLOCATION_FIELDS, self.allocations, Allocations.schema())),
            signatures=list(self.signatures),
            tracks=list(self.tracks),
            texts=list(self.texts),
        )
        return self._with_calls(trace) if self.calls else trace

    def _with_calls(self, trace: Trace) -> Trace:
        calls = nested(Calls(_columns(self.CALL_FIELDS, self.calls, Calls.schema())))
        paths: Numbering[tuple[int, int]] = Numbering()
        path_of_call = [NONE] * (len(calls) + 1)
        for row, (function, parent) in enumerate(
            zip(calls.frame.tolist(), calls.parent.tolist(), strict=True)
        ):
            path_of_call[row] = paths[function, path_of_call[parent]]
        frame = np.array(path_of_call, np.int32)
        functions = list(self.functions)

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
