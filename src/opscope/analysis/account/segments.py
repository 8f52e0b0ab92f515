"""Cuts one thread's time into segments, in each of which it is in one op, at one line, and in one state."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.intervals import Occupancy
from opscope.analysis.account.stacks import Glimpses, Stacks
from opscope.analysis.account.timetable import Timetable
from opscope.trace.tables import NONE, Array, blocks, look_up

LONG_GAP_NS = 2_000_000
"""This is longer than the Python overhead of any single op."""
_SEGMENTS_AT_ONCE = 1 << 15
ENGINE_FRAMES = ("): _engine_run_backward", "method run_backward")


class State(IntEnum):
    OP = 0
    PYTHON = 1
    WAITING = 2
    NOT_RECORDED = 3


class Segments(NamedTuple):
    """Segment `i` lasts from `edges[i]` to `edges[i + 1]`."""

    edges: Array
    row: Array
    """The op that is running, or NONE."""
    frame: Array
    state: Array
    is_engine: Array
    """Whether the autograd engine is working between two of its nodes."""


def _runs_the_label(timetable: Timetable, tracks: list[int]) -> bool:
    """After a cut to a label, only the threads that run it do something else when it begins or ends."""
    return not set(tracks).isdisjoint(timetable.label_tracks)


def _by_ops(timetable: Timetable, tracks: list[int]) -> tuple[Array, Array]:
    """Return the edges of the outermost ops, and the op after each edge. A backward node is split into its ops."""
    spans = timetable.spans
    kernels, holders = timetable.outermost_work
    rows = np.flatnonzero(kernels | (holders == np.arange(len(spans), dtype=np.int32))).astype(np.int32)
    rows = rows[np.isin(spans.track[rows], tracks) & ~spans.is_async[rows]]
    outer = np.where(kernels[rows], holders[rows], NONE)
    ops = Occupancy(spans.start[rows], spans.end[rows], rows, outer)
    info = timetable.trace.info
    edges = np.concatenate([[info.start_ns], ops.times.clip(info.start_ns, info.end_ns), [info.end_ns]])
    row = np.insert(ops.label, 0, NONE)
    if _runs_the_label(timetable, tracks):  # A gap must not reach into the time that was cut out.
        cuts = np.sort(np.array(info.windows).ravel()).clip(info.start_ns, info.end_ns)
        at = edges[:-1].searchsorted(cuts, "right")
        edges = np.insert(edges, at, cuts)
        row = np.insert(row, at, row[at - 1])
    has_length = np.diff(edges) > 0
    return np.append(edges[:-1][has_length], info.end_ns), row[has_length]


def _next_known(values: Array) -> Array:
    """Replace each NONE with the next other value."""
    positions = np.where(values != NONE, np.arange(len(values), dtype=np.int32), len(values))
    return look_up(values, np.minimum.accumulate(positions[::-1])[::-1])


def _kinds_of_segments(edges: Array, name: Array, frame: Array) -> Array:
    """Return equal numbers for segments of similar length between the same ops, which are likely the same code."""
    identity = name.astype(np.int64) * 1_000_003 + frame
    length = np.log2(np.diff(edges)).astype(np.int64) // 2
    before = np.append([0], identity[:-1])
    after = np.append(identity[1:], [0])
    return np.asarray(((before * 998_244_353 + after) * 1_000_000_007 + identity) * 64 + length)


def _borrowed(kinds: Array, lenders: Array, wanting: Array) -> Array:
    """Return, for each wanting segment, the position in `lenders` of a close segment of its kind, or NONE."""
    if not len(lenders):
        return np.full(len(wanting), NONE)
    distinct, lenders_kind = np.unique(kinds[lenders], return_inverse=True)
    kind = distinct.searchsorted(kinds[wanting]).clip(max=len(distinct) - 1)
    keys = lenders_kind * len(kinds) + lenders
    order = np.argsort(keys, kind="stable")
    later = keys[order].searchsorted(kind * len(kinds) + wanting).clip(max=len(order) - 1)
    closest = order[np.where(lenders_kind[order[later]] == kind, later, later - 1)]
    return np.where(distinct[kind] == kinds[wanting], closest, NONE)


class _Splits(NamedTuple):
    """Which glimpse speaks for the start of each segment, and the glimpses at which segments are split."""

    first: Array
    later: Array
    home: Array
    """The segment that each of the `later` glimpses is in."""


def _at_samples(edges: Array, is_open: Array, kinds: Array, times: Array) -> _Splits:
    """Split the open segments at their samples.

    Most segments are too short to have a sample. Each of those takes one from a similar segment in another step.
    """
    home = edges.searchsorted(times, "right") - 1
    samples = np.flatnonzero(np.append(is_open, False)[home])
    home = home[samples]
    sample = np.full(len(is_open), NONE)
    wanting = np.flatnonzero(is_open)
    sample[wanting] = np.append(samples, [NONE])[_borrowed(kinds, home, wanting)]
    is_first = np.diff(home, prepend=NONE) != 0
    sample[home[is_first]] = samples[is_first]
    return _Splits(sample, samples[~is_first], home[~is_first])


def _at_calls(edges: Array, is_open: Array, times: Array) -> _Splits:
    """Split the open segments at each call and return. Of several at the same time, the last one holds."""
    home = edges.searchsorted(times, "right") - 1
    is_on_edge = edges.take(home) == times
    next_edge = home + ~is_on_edge
    last_before = np.cumsum(np.bincount(next_edge, minlength=len(edges)))[: len(is_open)] - 1
    is_last = np.diff(times, append=times[-1:] + 1) != 0
    later = np.flatnonzero(np.append(is_open, False).take(home) & ~is_on_edge & is_last)
    return _Splits(last_before, later, home.take(later))


class _Stretches(NamedTuple):
    """What the ops alone say about each stretch of time between two of their edges."""

    row: Array
    frame: Array
    upcoming: Array
    """The frame of this op, or else of the next op that has one."""
    is_kernel: Array
    in_node: Array
    is_long: Array
    is_between_nodes: Array

    @classmethod
    def of(cls, timetable: Timetable, stacks: Stacks, edges: Array, row: Array) -> "_Stretches":
        frame = look_up(stacks.of_spans, row)
        is_kernel = np.append(timetable.outermost_work[0], False).take(row)
        in_node = np.append(timetable.is_backward, False).take(row)
        is_long = np.diff(edges) > LONG_GAP_NS
        is_short_gap = (row == NONE) & ~is_long
        is_between_nodes = is_short_gap & np.append(False, in_node[:-1]) & np.append(in_node[1:], False)
        return cls(row, frame, _next_known(frame), is_kernel, in_node, is_long, is_between_nodes)

    def take(self, positions: Array) -> "_Stretches":
        return _Stretches(*(values.take(positions) for values in self))


def _judged(ops: _Stretches, seen: Array, is_blocked: Array, users: Array, engine: Array) -> list[Array]:
    """Return the columns of `Segments`, without the edges.

    `seen` is the frame that a glimpse shows for each segment. `users` and `engine` give the innermost frame of the
    user's code and of the autograd engine, for each frame.
    """
    users_frame = users.take(seen)
    engine_frame = engine.take(seen)
    in_gap = ops.row == NONE
    is_engine = in_gap & (ops.is_between_nodes | (engine_frame != NONE))
    # The user's code can also run inside an op, as a hook or as an autograd Function.
    is_hook = (engine_frame != NONE) & (users_frame > engine_frame)
    is_elsewhere = (ops.frame != NONE) & (users_frame != NONE) & (users_frame != users.take(ops.frame))
    is_function = is_elsewhere & ~ops.in_node
    is_python = ~ops.is_kernel & (is_hook | np.where(in_gap, ~is_engine, is_function))

    state = np.where(is_python, State.PYTHON, State.OP)
    state[is_python & is_blocked] = State.WAITING
    is_unknown = is_python & (seen == NONE) & ops.is_long
    state[is_unknown] = State.NOT_RECORDED
    frame = np.where(is_python | (ops.frame == NONE), np.where(seen != NONE, seen, ops.upcoming), ops.frame)
    frame[is_unknown] = NONE
    # The engine's work between two nodes is a cost of those nodes.
    frame = np.where(ops.is_between_nodes & ~is_python & (ops.upcoming != NONE), ops.upcoming, frame)
    return [np.where(is_python, NONE, ops.row), frame, state, is_engine]


def segments_of(timetable: Timetable, stacks: Stacks, tracks: list[int], glimpses: Glimpses) -> Segments:
    op_edges, row = _by_ops(timetable, tracks)
    ops = _Stretches.of(timetable, stacks, op_edges, row)
    is_open = ~ops.is_kernel | (ops.frame == NONE)
    # A sample from the time that was cut out must not speak for the rest.
    if _runs_the_label(timetable, tracks):
        is_open &= timetable.whole.holds(op_edges[:-1])
    if stacks.are_sampled:
        kinds = _kinds_of_segments(op_edges, look_up(timetable.name, row), ops.frame)
        splits = _at_samples(op_edges, is_open, kinds, glimpses.time)
    else:
        splits = _at_calls(op_edges, is_open, glimpses.time)
    edges = np.insert(op_edges, splits.home + 1, glimpses.time[splits.later])
    glimpse = np.insert(splits.first.astype(np.int32), splits.home + 1, splits.later)
    stretch = np.insert(np.arange(len(row), dtype=np.int32), splits.home + 1, splits.home)

    seen = np.append(glimpses.frame, np.int32(NONE))
    is_blocked = np.append(glimpses.is_blocked, False)
    users = stacks.functions.users
    engine = stacks.functions.inside(*ENGINE_FRAMES)
    columns = [np.empty(len(stretch), dtype) for dtype in (np.int32, np.int32, np.int8, np.bool_)]
    for block in blocks(len(stretch), _SEGMENTS_AT_ONCE):
        own = glimpse[block]
        judged = _judged(ops.take(stretch[block]), seen.take(own), is_blocked.take(own), users, engine)
        for column, values in zip(columns, judged, strict=True):
            column[block] = values
    return Segments(edges, *columns)
