"""Sets of moments, and what was running at each."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from opscope.trace.tables import NONE, Array

_NEVER = np.iinfo(np.int64).max


class Intervals:
    """Sorted stretches of time that do not touch, in nanoseconds."""

    def __init__(self, start: Array, end: Array) -> None:
        self.start, self.end = start, end

    @classmethod
    def covering(cls, start: Array, end: Array) -> "Intervals":
        """The union of stretches that come in any order."""
        has_length = end > start
        start, end = start[has_length], end[has_length]
        if not len(start):
            return cls(start, end)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        apart = start[1:] > reach[:-1]
        return cls(start[np.append(True, apart)], reach[np.append(apart, True)])

    @classmethod
    def of(cls, pairs: Iterable[tuple[int, int]]) -> "Intervals":
        start, end = np.array(list(pairs), np.int64).reshape(-1, 2).T
        return cls.covering(start, end)

    def __len__(self) -> int:
        return len(self.start)

    def __or__(self, other: "Intervals") -> "Intervals":
        if not len(self) or not len(other):
            return self if len(self) else other
        return Intervals.covering(np.append(self.start, other.start), np.append(self.end, other.end))

    def __and__(self, other: "Intervals") -> "Intervals":
        if len(self) > len(other):
            return other & self
        first = other.end.searchsorted(self.start, "right")
        count = other.start.searchsorted(self.end) - first
        own = np.repeat(np.arange(len(self)), count)
        others = np.arange(len(own)) + (first - np.cumsum(count) + count)[own]
        return Intervals(
            np.maximum(self.start[own], other.start[others]), np.minimum(self.end[own], other.end[others])
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not len(other):
            return self
        return self & Intervals(np.append(-_NEVER, other.end), np.append(other.start, _NEVER))

    def take(self, chosen: Array) -> "Intervals":
        return Intervals(self.start[chosen], self.end[chosen])

    def longer_than(self, length_ns: float) -> "Intervals":
        return self.take(self.end - self.start > length_ns)

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())

    @cached_property
    def _running_total(self) -> Array:
        return np.append(0, np.cumsum(self.end - self.start))

    def before(self, times: Array) -> Array:
        """How much of the set lies before each time."""
        begun = self.start.searchsorted(times)
        found: Array = self._running_total[begun] - np.maximum(np.append(0, self.end)[begun] - times, 0) * (
            begun > 0
        )
        return found

    def between(self, start: Array, end: Array) -> Array:
        found: Array = self.before(end) - self.before(start)
        return found

    def holds(self, times: Array) -> Array:
        found: Array = np.append(self.end, -_NEVER)[self.start.searchsorted(times, "right") - 1] > times
        return found


class Occupancy:
    """What is innermost at each moment of one thread: `label[i]`, from `times[i]` until the next time."""

    def __init__(self, start: Array, end: Array, label: Array, outer_label: Array) -> None:
        """The ranges nest, and each comes before those in it."""
        kept = np.flatnonzero(end > start)
        times = np.append(end[kept[::-1]], start[kept])
        order = np.argsort(times, kind="stable")
        self.times, self.label = times[order], np.append(outer_label[kept[::-1]], label[kept])[order]

    def time_by_label(self, moments: Intervals, labels: int) -> Array:
        """With one more element, for the time outside all ranges."""
        lengths = np.diff(moments.before(self.times))
        found = np.bincount(self.label[:-1] % (labels + 1), lengths, labels + 1).astype(np.int64)
        found[NONE] += moments.total - found.sum()
        return found

    def where(self, is_chosen: Array) -> Intervals:
        """`is_chosen` has an element for each label, and one more."""
        at = np.flatnonzero(is_chosen[self.label[:-1]])
        return Intervals.covering(self.times[at], self.times[at + 1])
