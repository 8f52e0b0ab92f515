"""Joins threads that follow one another, as those of a server that starts a thread for each request."""

from dataclasses import replace

import numpy as np

from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

_LEAST_THREADS = 8
_LONGEST_LIFE = 1 / 4
"""A thread that lives for a larger share of the profile stays apart."""


def _lifetimes(trace: Trace, thread_of_track: Array) -> tuple[Array, Array, Array]:
    """Return the ids of the threads, and when each was first and last seen."""
    samples = trace.samples.take((trace.samples.line != NONE) & ~trace.samples.is_worker)
    threads, position = np.unique(
        np.append(samples.thread, thread_of_track[trace.spans.track]), return_inverse=True
    )
    first = np.full(len(threads), np.iinfo(np.int64).max)
    last = np.zeros(len(threads), np.int64)
    np.minimum.at(first, position, np.append(samples.time, trace.spans.start))
    np.maximum.at(last, position, np.append(samples.time, trace.spans.end))
    return threads, first, last


def _has_ended(trace: Trace, threads: Array, by_time: int) -> Array:
    """A blocked thread has no new samples either, but only a thread that has ended has a last one without a line."""
    samples = trace.samples
    sampled, back = np.unique(samples.thread[::-1], return_index=True)
    last = len(samples) - 1 - back
    is_alive = (samples.line[last] != NONE) | (samples.time[last] >= by_time)
    return ~np.isin(threads, sampled[is_alive])


def with_short_threads_joined(trace: Trace) -> Trace:
    """Give each short-lived thread the track of an earlier one that has ended, so that its work forms steps."""
    if len(trace.tracks) < _LEAST_THREADS or not len(trace.samples):
        return trace
    is_on_host = np.ones(len(trace.tracks), bool)
    is_on_host[trace.spans.track[trace.tree.on_device]] = False
    ids = [track.tid if isinstance(track.tid, int) else NONE for track in trace.tracks]
    thread_of_track = np.where(is_on_host, ids, NONE)
    threads, first, last = _lifetimes(trace, thread_of_track)
    info = trace.info
    is_short = last - first < _LONGEST_LIFE * (info.end_ns - info.start_ns)
    is_short &= np.isin(threads, thread_of_track[is_on_host]) & _has_ended(trace, threads, info.end_ns)
    if np.count_nonzero(is_short) < _LEAST_THREADS:
        return trace

    joins = threads.copy()
    next_start = np.full(len(threads), np.iinfo(np.int64).max)
    occupants: list[int] = []
    for thread in sorted(np.flatnonzero(is_short).tolist(), key=first.item):
        lane = next((lane for lane, earlier in enumerate(occupants) if last[earlier] <= first[thread]), None)
        if lane is None:
            occupants.append(thread)
        else:
            joins[thread] = joins[occupants[lane]]
            next_start[occupants[lane]] = first[thread]
            occupants[lane] = thread

    joined = dict(zip(threads.tolist(), joins.tolist(), strict=True))
    track_of = {thread: track for track, thread in enumerate(thread_of_track.tolist())}
    new_track = np.array(
        [
            track if joined.get(thread, thread) == thread else track_of[joined[thread]]
            for track, thread in enumerate(thread_of_track.tolist())
        ]
    )
    samples = trace.samples
    position = threads.searchsorted(samples.thread).clip(max=len(threads) - 1)
    is_known = threads[position] == samples.thread
    # A thread's end is noticed a little late, and must not hide the start of the next.
    is_kept = ~is_known | (samples.time < next_start[position])
    samples = samples.with_columns(thread=np.where(is_known, joins[position], samples.thread)).take(is_kept)
    tables = {name: getattr(trace, name) for name in ("spans", "calls", "allocations", "shapes")}
    moved = {name: table.with_columns(track=new_track[table.track]) for name, table in tables.items()}
    return replace(trace, samples=samples, **moved)
