"""Cuts one thread's time into segments, in each of which it is in one op, at one line, and in one state."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.intervals import Occupancy
from opscope.analysis.account.stacks import Glimpses, Stacks
from opscope.analysis.account.timetable import Timetable
from opscope.trace.tables import NONE, Array

LONG_GAP_NS = 2_000_000
"""This is longer than the Python overhead of any single op."""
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
    rows = np.flatnonzero(kernels | (holders == np.arange(len(spans))))
    rows = rows[np.isin(spans.track[rows], tracks) & ~spans.is_async[rows]]
    outer = np.where(kernels[rows], holders[rows], NONE)
    ops = Occupancy(spans.start[rows], spans.end[rows], rows, outer)
    info = timetable.trace.info
    edges = np.concatenate([[info.start_ns], ops.times.clip(info.start_ns, info.end_ns), [info.end_ns]])
    row = np.append([NONE], ops.label)
    if _runs_the_label(timetable, tracks):  # A gap must not reach into the time that was cut out.
        cuts = np.sort(np.array(info.windows).ravel()).clip(info.start_ns, info.end_ns)
        at = edges[:-1].searchsorted(cuts, "right")
        edges = np.insert(edges, at, cuts)
        row = np.insert(row, at, row[at - 1])
    has_length = np.diff(edges) > 0
    return np.append(edges[:-1][has_length], info.end_ns), row[has_length]


def _next_known(values: Array) -> Array:
    """Replace each NONE with the next other value."""
    positions = np.where(values != NONE, np.arange(len(values)), len(values))
    return np.append(values, [NONE]).take(np.minimum.accumulate(positions[::-1])[::-1])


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


def segments_of(timetable: Timetable, stacks: Stacks, tracks: list[int], glimpses: Glimpses) -> Segments:
    op_edges, row = _by_ops(timetable, tracks)
    kernels, _ = timetable.outermost_work
    frame = np.append(stacks.of_spans, [NONE]).take(row)
    is_kernel = np.append(kernels, False).take(row)
    is_open = ~is_kernel | (frame == NONE)
    # A sample from the time that was cut out must not speak for the rest.
    if _runs_the_label(timetable, tracks):
        is_open &= timetable.whole.holds(op_edges[:-1])
    if stacks.are_sampled:
        kinds = _kinds_of_segments(op_edges, np.append(timetable.name, [NONE]).take(row), frame)
        splits = _at_samples(op_edges, is_open, kinds, glimpses.time)
    else:
        splits = _at_calls(op_edges, is_open, glimpses.time)
    edges = np.insert(op_edges, splits.home + 1, glimpses.time[splits.later])
    glimpse = np.insert(splits.first, splits.home + 1, splits.later)

    in_node = np.append(timetable.is_backward, False).take(row)
    is_long = np.diff(op_edges) > LONG_GAP_NS
    is_between_nodes = (
        (row == NONE) & ~is_long & np.append(False, in_node[:-1]) & np.append(in_node[1:], False)
    )
    upcoming = _next_known(frame)
    whole = np.repeat(np.arange(len(row)), np.bincount(splits.home, minlength=len(row)) + 1)
    row, frame, upcoming, is_kernel, in_node, is_long, is_between_nodes = (
        values.take(whole) for values in (row, frame, upcoming, is_kernel, in_node, is_long, is_between_nodes)
    )

    functions = stacks.functions
    seen = np.append(glimpses.frame, [NONE]).take(glimpse)
    users = functions.users.take(seen)
    engine = functions.inside(*ENGINE_FRAMES).take(seen)
    is_engine = (row == NONE) & (is_between_nodes | (engine != NONE))
    # The user's code can also run inside an op, as a hook or as an autograd Function.
    is_hook = (engine != NONE) & (users > engine)
    is_function = ~in_node & (frame != NONE) & (users != NONE) & (users != functions.users.take(frame))
    is_python = ~is_kernel & (is_hook | np.where(row == NONE, ~is_engine, is_function))

    state = np.where(is_python, State.PYTHON, State.OP).astype(np.int8)
    state[is_python & np.append(glimpses.is_blocked, False).take(glimpse)] = State.WAITING
    is_unknown = is_python & (seen == NONE) & is_long
    state[is_unknown] = State.NOT_RECORDED
    frame = np.where(is_python | (frame == NONE), np.where(seen != NONE, seen, upcoming), frame)
    frame[is_unknown] = NONE
    # The engine's work between two nodes is a cost of those nodes.
    frame = np.where(is_between_nodes & ~is_python & (upcoming != NONE), upcoming, frame)
    return Segments(edges, np.where(is_python, NONE, row), frame, state, is_engine)
