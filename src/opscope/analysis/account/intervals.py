"""Sets of time intervals, and a record of what one thread was running at each moment."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from opscope.trace.tables import NONE, Array, blocks, rows_where

Name = TypeVar("Name")
_NEVER = np.iinfo(np.int64).max
_LONG = 1 << 14


class Intervals:
    """A set of moments, stored as sorted intervals that do not touch, in nanoseconds. It supports `|`, `&` and `-`."""

    def __init__(self, start: Array, end: Array) -> None:
        self.start = start
        self.end = end

    @classmethod
    def covering(cls, start: Array, end: Array) -> "Intervals":
        """Return the union of intervals, which may overlap and may come in any order."""
        has_length = rows_where(end > start)
        start = start[has_length]
        end = end[has_length]
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start = start[order]
        latest_end = np.maximum.accumulate(end[order])
        is_gap = start[1:] > latest_end[:-1]
        return cls(start[np.append(True, is_gap)], latest_end[np.append(is_gap, True)])

    @classmethod
    def union(cls, sets: Sequence["Intervals"]) -> "Intervals":
        if len(sets) < 2:
            return sets[0] if sets else cls.of([])
        starts = [moments.start for moments in sets]
        ends = [moments.end for moments in sets]
        return cls.covering(np.concatenate(starts), np.concatenate(ends))

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]]) -> "Intervals":
        start, end = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return cls.covering(start, end)

    def __len__(self) -> int:
        return len(self.start)

    def __or__(self, other: "Intervals") -> "Intervals":
        if not len(self) or not len(other):
            return self or other
        return Intervals.union([self, other])

    def __and__(self, other: "Intervals") -> "Intervals":
        if len(self) > len(other):
            return other & self
        _, start, end = self.overlaps_with(other.start, other.end)
        return Intervals(start, end)

    def overlaps_with(self, start: Array, end: Array) -> tuple[Array, Array, Array]:
        """Intersect with sorted ranges, which may touch. Return each overlap's range, and its start and end."""
        # Each interval of this set overlaps `count` ranges, starting at `first`.
        first = end.searchsorted(self.start, "right")
        count = start.searchsorted(self.end) - first
        own = np.repeat(np.arange(len(self)), count)
        ranges = np.arange(len(own)) + (first - np.cumsum(count) + count)[own]
        return ranges, np.maximum(self.start[own], start[ranges]), np.minimum(self.end[own], end[ranges])

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(other):
            return self
        return self & Intervals(np.append(-_NEVER, other.end), np.append(other.start, _NEVER))

    def take(self, chosen: Array | slice) -> "Intervals":
        return Intervals(self.start[chosen], self.end[chosen])

    def longer_than(self, length_ns: float) -> "Intervals":
        return self.take(self.end - self.start > length_ns)

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())

    @cached_property
    def _running_total(self) -> Array:
        return np.append([0], np.cumsum(self.end - self.start))

    @cached_property
    def _end_of_earlier(self) -> Array:
        return np.append([0], self.end)

    def before(self, times: Array) -> Array:
        """Return how many nanoseconds of the set lie before each time."""
        if len(times) > _LONG:
            return self._before_many(times)
        begun = self.start.searchsorted(times)
        not_yet_passed = np.maximum(self._end_of_earlier[begun] - times, 0) * (begun > 0)
        return np.asarray(self._running_total[begun] - not_yet_passed)

    def _before_many(self, times: Array) -> Array:
        """Work in blocks that stay in the CPU's cache. Times are mostly in order, so a block meets few intervals."""
        result = np.empty(len(times), np.int64)
        for block in blocks(len(times), _LONG):
            own = times[block]
            first = max(int(self.start.searchsorted(own.min())) - 1, 0)
            near = self.take(slice(first, int(self.start.searchsorted(own.max()))))
            result[block] = self._running_total[first] + near.before(own)
        return result

    def between(self, start: Array, end: Array) -> Array:
        return np.asarray(self.before(end) - self.before(start))

    def holds(self, times: Array) -> Array:
        return np.asarray(np.append(self.end, -_NEVER)[self.start.searchsorted(times, "right") - 1] > times)


def union_by_group(start: Array, end: Array, group: Array, groups: int) -> Array:
    """Return the length of the union of each group's intervals."""
    first = np.full(groups, _NEVER)
    last = np.zeros(groups, np.int64)
    np.minimum.at(first, group, start)
    np.maximum.at(last, group, end)
    # Move the groups apart, so that one union serves them all.
    edges = np.append([0], np.cumsum(np.where(first == _NEVER, 0, last - first)))
    shift = edges[group] - first[group]
    return np.diff(Intervals.covering(start + shift, end + shift).before(edges))


def share_out(
    time: Intervals, claims: Iterable[tuple[Name, Intervals]]
) -> tuple[dict[Name, Intervals], Intervals]:
    """Give each moment to the first claim that contains it. Return the time of each name, and the unclaimed rest."""
    shares: dict[Name, Intervals] = {}
    for name, moments in claims:
        claimed = time & moments
        shares[name] = shares[name] | claimed if name in shares else claimed
        time -= moments
    return shares, time


class Occupancy:
    """The innermost range of one thread at each moment. It is `label[i]` from `times[i]` until `times[i + 1]`."""

    def __init__(self, start: Array, end: Array, label: Array, outer_label: Array) -> None:
        """The ranges must nest, and each must come before those inside it. `outer_label` is its parent's label."""
        kept = rows_where(end > start)
        times = np.append(end[kept][::-1], start[kept])
        order = np.argsort(times, kind="stable")
        self.label = np.append(outer_label[kept][::-1], label[kept]).take(order)
        self.times = times.take(order)

    def changes_between(self, start: Array, end: Array) -> Array:
        """Return whether the thread enters or leaves any range strictly between each `start` and its `end`."""
        changes = np.empty(len(start), bool)
        for block in blocks(len(start), _LONG):
            first, after = self.times.searchsorted([start[block].min(), end[block].max()])
            near = self.times[first:after]  # A search in a part stays in the CPU's cache.
            changes[block] = near.searchsorted(end[block]) > near.searchsorted(start[block], "right")
        return changes

    def time_by_label(self, moments: Intervals, labels: int) -> Array:
        """Return how much of `moments` each label has. An extra last element has the time outside all ranges."""
        totals = np.zeros(labels + 1, np.int64)
        for block in blocks(len(self.times) - 1, max(labels, _LONG)):
            lengths = np.diff(moments.before(self.times[block.start : block.stop + 1]))
            totals += np.bincount(self.label[block] % (labels + 1), lengths, labels + 1).astype(np.int64)
        totals[NONE] += moments.total - totals.sum()
        return totals

    def where(self, is_chosen: Array) -> Intervals:
        """Return when a chosen label is innermost. `is_chosen` has an element for each label, and one for NONE."""
        changes = np.flatnonzero(is_chosen[self.label[:-1]])
        return Intervals.covering(self.times[changes], self.times[changes + 1])
