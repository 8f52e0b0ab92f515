"""Which rank the others wait for. Only a few numbers are kept of each, and no common clock is needed.

A collective ends for all its ranks at once, so the rank that comes last waits least.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

_MOST_ROUNDS, _LEAST_ROUNDS = 20, 3
_LEAST_LEAD, _LEAST_LEAD_NS = 0.1, 1_000_000
_RANKS_OF_A_COLLECTIVE = re.compile(r'"Process Group Ranks": ?"\[([^]]*)')


class Straggler(NamedTuple):
    rank: int
    host: str
    share: float
    """How much more of a step the others wait."""
    lead_us: float
    """That share of one step."""
    peers: int
    """The ranks that it communicates with, directly or not, and itself."""


def place_of(straggler: Straggler) -> str:
    return f"rank {straggler.rank} on {straggler.host}" if straggler.host else f"rank {straggler.rank}"


class _Waits(NamedTuple):
    host: str
    shares: Array
    """Of each round, spent waiting."""
    step_ns: float


def _used_groups(trace: Trace) -> Iterator[tuple[int, ...] | None]:
    """None stands for all ranks. A group that was used once or twice, as for a barrier, binds no steps together."""
    counted = [group.ranks for group in trace.info.context.groups if group.operations >= _LEAST_ROUNDS]
    named = {match[1] for text in trace.texts if (match := _RANKS_OF_A_COLLECTIVE.search(text))}
    yield from counted
    for text in () if counted else named or [""]:
        is_whole = re.fullmatch(r"\d+(, ?\d+)*", text)
        yield tuple(map(int, text.split(","))) if is_whole else None


def _rounds(steps: Steps) -> tuple[Array, Array]:
    """The counted steps, or with too few of those, the times from one collective's end to the next's."""
    timetable = steps.timetable
    if len(steps.counted) >= _LEAST_ROUNDS:
        start, end = steps.on_device
        return start[steps.counted], end[steps.counted]
    rows = timetable.rows(Meaning.COLLECTIVE_KERNEL if len(timetable.device_work) else Meaning.COLLECTIVE)
    ends = np.unique(timetable.spans.end[rows])
    return ends[:-1], ends[1:]


class Stragglers:
    _EVERYONE = -1

    def __init__(self) -> None:
        self._waits: dict[int, _Waits] = {}
        self._leader: dict[int, int] = {}

    def circle_of(self, rank: int) -> int:
        """The same number for ranks that communicate, directly or not."""
        if not self._leader:  # nothing is known of groups
            return self._EVERYONE
        while (leader := self._leader.get(rank, rank)) != rank:
            self._leader[rank] = self._leader.get(leader, leader)
            rank = leader
        return rank

    def add(self, rank: int, steps: Steps) -> None:
        timetable = steps.timetable
        self._leader.setdefault(rank, rank)
        for group in _used_groups(timetable.trace):
            for other in group or [self._EVERYONE]:
                low, high = sorted((self.circle_of(rank), self.circle_of(other)))
                self._leader[high] = low
        waiting = timetable.exposed_communication | timetable.phases["communication"]
        start, end = _rounds(steps)
        if len(start) < _LEAST_ROUNDS:
            return
        firsts = np.linspace(0, len(start), min(len(start), _MOST_ROUNDS), endpoint=False).astype(np.intp)
        waited, wall = (np.add.reduceat(each, firsts) for each in (waiting.between(start, end), end - start))
        earlier = self._waits[rank].shares[-4 * _MOST_ROUNDS :] if rank in self._waits else np.empty(0)
        shares = np.append(earlier, waited / np.maximum(wall, 1))
        self._waits[rank] = _Waits(timetable.trace.info.host, shares, float(np.median(end - start)))

    def waiting_share(self, rank: int | None) -> float:
        """In the median round. 1 if that is not known."""
        waits = None if rank is None else self._waits.get(rank)
        return 1 if waits is None else float(np.median(waits.shares))

    @property
    def can_tell(self) -> bool:
        return len(self._waits) > 1

    def found(self) -> list[Straggler]:
        """At most one in each circle: the rank whose longest waits are shorter than a typical rank's shortest."""
        circles: dict[int, list[tuple[float, int]]] = {}
        for rank, waits in self._waits.items():
            circles.setdefault(self.circle_of(rank), []).append((float(np.median(waits.shares)), rank))
        found = []
        for circle in circles.values():
            (least, rank), *others = sorted(circle)
            if others:
                usual, other = others[len(others) // 2]
                own, theirs, lead = self._waits[rank], self._waits[other], usual - least
                is_steady = np.quantile(own.shares, 0.85) < np.quantile(theirs.shares, 0.15)
                if is_steady and lead >= _LEAST_LEAD and lead * theirs.step_ns >= _LEAST_LEAD_NS:
                    lead = float(theirs.shares.mean() - own.shares.mean())
                    found.append(Straggler(rank, own.host, lead, lead * theirs.step_ns / 1000, len(circle)))
        return sorted(found, key=lambda one: -one.share)
