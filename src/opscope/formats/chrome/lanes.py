"""Makes the slices of each track nest, because viewers drop or misdraw a slice that crosses another."""

import heapq

import numpy as np

from opscope.trace.nesting import nesting_order, previous_reaching
from opscope.trace.records import EventKind
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


def _split_by_track(rows: Array, track: Array) -> list[Array]:
    return np.split(rows, np.flatnonzero(np.diff(track[rows])) + 1) if len(rows) else []


def _near_a_conflict(start: Array, end: Array, is_kernel: Array) -> Array:
    """Return the rows of each group of overlapping slices that does not nest. They come in nesting order."""
    outer = previous_reaching(end, start + 1)
    has_conflict = (outer != NONE) & ((end[outer] < end) | (is_kernel & is_kernel[outer]))
    group = np.cumsum(outer == NONE)
    return np.flatnonzero(np.isin(group, group[has_conflict]))


def _to_move(start: list[int], end: list[int], is_kernel: list[bool], moves_first: list[bool]) -> list[int]:
    """Return the rows that must leave the track, so that the others nest and no kernel lies in another."""
    stack: list[int] = []
    moved = []
    for row in range(len(start)):
        while stack and end[stack[-1]] <= start[row]:
            stack.pop()
        while stack and end[stack[-1]] < end[row] and moves_first[stack[-1]] and not moves_first[row]:
            moved.append(stack.pop())
        if stack and (end[stack[-1]] < end[row] or (is_kernel[row] and is_kernel[stack[-1]])):
            moved.append(row)
        else:
            stack.append(row)
    return sorted(moved)


def _lane_numbers(starts: list[int], ends: list[int]) -> list[int]:
    """Give each slice a lane, counted from 0, so that no two slices on a lane overlap."""
    free_at: list[tuple[int, int]] = []
    numbers = []
    for start, end in zip(starts, ends, strict=True):
        lane = heapq.heappop(free_at)[1] if free_at and free_at[0][0] <= start else len(free_at)
        heapq.heappush(free_at, (end, lane))
        numbers.append(lane)
    return numbers


def _outermost_crossed(start: Array, end: Array, parent: Array, inside: Array, outside: Array) -> Array:
    """Return, for each pair of times, the outermost slice that holds `inside` but not `outside`."""
    crossed = np.full(len(inside), NONE)
    rows = np.arange(len(inside))
    slices = start.searchsorted(inside) - 1
    while len(rows):
        rows = rows[slices != NONE]
        slices = slices[slices != NONE]
        is_open = end[slices] > inside[rows]
        holds_both = is_open & (start[slices] <= outside[rows]) & (outside[rows] <= end[slices])
        crossed[rows[is_open & ~holds_both]] = slices[is_open & ~holds_both]
        rows = rows[~holds_both]
        slices = parent[slices[~holds_both]]
    return crossed


class Layout:
    """The tracks and times under which the spans and Python calls of a trace are exported."""

    def __init__(self, trace: Trace) -> None:
        self.tracks = list(trace.tracks)
        """The tracks of the trace, followed by the added lanes."""
        self.home_of_lane: dict[int, int] = {}
        self.span_track = trace.spans.track
        self.call_start = trace.calls.start.copy()
        self.call_end = trace.calls.end.copy()
        if not len(trace.spans):
            return
        # The native recorder's ops already nest, both with each other and with Python calls.
        is_native = trace.info.profiler == "native" and not trace.info.from_json
        if not is_native or trace.spans.is_async.any() or not trace.tree.is_torch_range.all():
            self._add_lanes(trace)
        if len(trace.calls):
            may_be_crossed = trace.has_kind(EventKind.LABEL) | (not is_native)
            self._cut_calls(trace, np.flatnonzero(may_be_crossed))

    def _add_lanes(self, trace: Trace) -> None:
        spans = trace.spans
        is_kernel = trace.tree.is_kernel
        columns = (spans.start, spans.end, is_kernel, spans.is_async & ~is_kernel)
        first_tid = max((track.tid for track in trace.tracks if isinstance(track.tid, int)), default=0) + 1
        self.span_track = spans.track.copy()
        for rows in _split_by_track(nesting_order(spans.start, spans.end, spans.track), spans.track):
            track = spans.track.item(rows[0])
            rows = rows[_near_a_conflict(spans.start[rows], spans.end[rows], is_kernel[rows])]
            rows = rows[_to_move(*(column[rows].tolist() for column in columns))]
            lanes = _lane_numbers(spans.start[rows].tolist(), spans.end[rows].tolist())
            self.span_track[rows] = np.array(lanes, np.int32) + len(self.tracks)
            home = trace.tracks[track]
            for lane in range(max(lanes, default=NONE) + 1):
                self.home_of_lane[len(self.tracks)] = track
                name = f"{home.title}, lane {lane + 2}"  # The home track is lane 1.
                self.tracks.append(home._replace(tid=first_tid + len(self.home_of_lane), name=name))

    def _cut_calls(self, trace: Trace, rows: Array) -> None:
        """Cut each call that crosses an edge of the given spans, such as a label's `__enter__`, at that edge."""
        spans = trace.spans
        calls = trace.calls
        rows = rows[nesting_order(spans.start[rows], spans.end[rows], self.span_track[rows])]
        by_track = {self.span_track.item(part[0]): part for part in _split_by_track(rows, self.span_track)}
        for called in _split_by_track(np.argsort(calls.track, kind="stable"), calls.track):
            if (slices := by_track.get(calls.track.item(called[0]))) is None:
                continue
            start = spans.start[slices]
            end = spans.end[slices]
            parent = previous_reaching(end, np.maximum(end, start + 1))
            exited = _outermost_crossed(start, end, parent, calls.start[called], calls.end[called])
            entered = _outermost_crossed(start, end, parent, calls.end[called], calls.start[called])
            self.call_start[called] = np.where(exited == NONE, calls.start[called], end[exited])
            self.call_end[called] = np.where(entered == NONE, calls.end[called], start[entered])
