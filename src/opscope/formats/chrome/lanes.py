"""Makes the slices of each track nest, since viewers drop or misdraw one that crosses another."""

import heapq
from typing import NamedTuple

import numpy as np

from opscope.trace.nesting import nesting_order, previous_reaching
from opscope.trace.records import EventKind, Track
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


class Layout(NamedTuple):
    tracks: list[Track]
    """The trace's own, and then the added lanes."""
    lane_of: dict[int, int]
    """From an added lane to the track whose overflow it takes."""
    span_track: Array
    call_start: Array
    call_end: Array


def _per_track(order: Array, track: Array) -> list[Array]:
    return np.split(order, np.flatnonzero(np.diff(track[order])) + 1) if len(order) else []


def _in_trouble(start: Array, end: Array, is_kernel: Array) -> Array:
    """Of one track's rows in nesting order, those in a run of overlapping slices that has a clash."""
    around = previous_reaching(end, start + 1)
    clashes = (around != NONE) & ((end[around] < end) | (is_kernel & is_kernel[around]))
    run = np.cumsum(around == NONE)
    return np.flatnonzero(np.isin(run, run[clashes]))


def _evicted(start: list[int], end: list[int], is_kernel: list[bool], gives_way: list[bool]) -> list[int]:
    """Which must leave so that the others nest, and no kernel lies in another."""
    stack: list[int] = []
    evicted = []
    for row in range(len(start)):
        while stack and end[stack[-1]] <= start[row]:
            stack.pop()
        while stack and end[stack[-1]] < end[row] and gives_way[stack[-1]] and not gives_way[row]:
            evicted.append(stack.pop())
        clashes = stack and (end[stack[-1]] < end[row] or (is_kernel[row] and is_kernel[stack[-1]]))
        (evicted if clashes else stack).append(row)
    return sorted(evicted)


def _lane_numbers(start: list[int], end: list[int]) -> list[int]:
    """From 0, so that no two on a lane overlap."""
    free_at: list[tuple[int, int]] = []
    numbers = []
    for begin, finish in zip(start, end, strict=True):
        lane = heapq.heappop(free_at)[1] if free_at and free_at[0][0] <= begin else len(free_at)
        heapq.heappush(free_at, (finish, lane))
        numbers.append(lane)
    return numbers


def _with_lanes(trace: Trace, layout: Layout) -> Layout:
    spans, is_kernel, span_track = trace.spans, trace.tree.is_kernel, trace.spans.track.copy()
    gives_way = spans.is_async & ~is_kernel
    first_tid = max((one.tid for one in trace.tracks if isinstance(one.tid, int)), default=0) + 1
    for rows in _per_track(nesting_order(spans.start, spans.end, spans.track), spans.track):
        track = spans.track.item(rows[0])
        rows = rows[_in_trouble(spans.start[rows], spans.end[rows], is_kernel[rows])]
        rows = rows[
            _evicted(*(column[rows].tolist() for column in (spans.start, spans.end, is_kernel, gives_way)))
        ]
        lanes = _lane_numbers(spans.start[rows].tolist(), spans.end[rows].tolist())
        span_track[rows] = np.array(lanes, np.int32) + len(layout.tracks)
        home = trace.tracks[track]
        for lane in range(max(lanes, default=NONE) + 1):
            name = f"{home.name or f'thread {home.tid}'}, lane {lane + 2}"
            layout.lane_of[len(layout.tracks)] = track
            layout.tracks.append(home._replace(tid=first_tid + len(layout.lane_of), name=name))
    return layout._replace(span_track=span_track)


def _outermost_crossed(start: Array, end: Array, parent: Array, inside: Array, outside: Array) -> Array:
    """For each pair of times, the outermost slice that is open at `inside` and does not reach to `outside`."""
    found = np.full(len(inside), NONE)
    rows = np.arange(len(inside))
    slices = start.searchsorted(inside) - 1
    while len(rows):
        rows, slices = rows[slices != NONE], slices[slices != NONE]
        is_open = end[slices] > inside[rows]
        holds_both = is_open & (start[slices] <= outside[rows]) & (outside[rows] <= end[slices])
        found[rows[is_open & ~holds_both]] = slices[is_open & ~holds_both]
        rows, slices = rows[~holds_both], parent[slices[~holds_both]]
    return found


def _with_calls_cut(trace: Trace, layout: Layout, may_be_crossed: Array) -> Layout:
    """A call such as a label's `__enter__` begins outside the label and ends inside it. It loses the inner part."""
    spans, calls = trace.spans, trace.calls
    call_start, call_end = calls.start.copy(), calls.end.copy()
    rows = np.flatnonzero(may_be_crossed)
    rows = rows[nesting_order(spans.start[rows], spans.end[rows], layout.span_track[rows])]
    by_track = {layout.span_track.item(one[0]): one for one in _per_track(rows, layout.span_track)}
    for called in _per_track(np.argsort(calls.track, kind="stable"), calls.track):
        if (slices := by_track.get(calls.track.item(called[0]))) is None:
            continue
        start, end, began, ended = (
            spans.start[slices],
            spans.end[slices],
            calls.start[called],
            calls.end[called],
        )
        parent = previous_reaching(end, np.maximum(end, start + 1))
        left = _outermost_crossed(start, end, parent, began, ended)
        entered = _outermost_crossed(start, end, parent, ended, began)
        call_start[called] = np.where(left == NONE, began, end[left])
        call_end[called] = np.where(entered == NONE, ended, start[entered])
    return layout._replace(call_start=call_start, call_end=call_end)


def laid_out(trace: Trace) -> Layout:
    spans, calls = trace.spans, trace.calls
    layout = Layout(list(trace.tracks), {}, spans.track, calls.start, calls.end)
    if not len(spans):
        return layout
    # The native recorder's ops nest with each other and with Python calls, as they happened.
    is_ours = trace.info.profiler == "native" and not trace.info.from_json
    if not is_ours or spans.is_async.any() or not trace.tree.is_torch_range.all():
        layout = _with_lanes(trace, layout)
    if len(calls):
        is_label = trace.per_signature(one.kind is EventKind.LABEL or not is_ours for one in trace.signatures)
        layout = _with_calls_cut(trace, layout, is_label)
    return layout
