"""Finds the rank that the other ranks wait for.

A collective ends for all its ranks at once, so the rank that arrives last waits least. No common clock is needed.
"""

import re
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

_MAX_ROUNDS = 20
_MIN_ROUNDS = 3
_MIN_LEAD_SHARE = 0.1
_MIN_LEAD_NS = 1_000_000
_RANKS_OF_A_COLLECTIVE = re.compile(r'"Process Group Ranks": ?"\[([^]]*)')
_ALL_NUMBERS = re.compile(r"\d+(, ?\d+)*")


class Straggler(NamedTuple):
    rank: int
    where: str
    share: float  # how much longer the other ranks wait, as a share of a step
    lead_us: float  # the same, as the time in one step
    peers: int  # the number of ranks in its cluster, including itself


class _Waits(NamedTuple):
    host: str
    shares: Array  # the share of each round that the rank spent waiting
    step_ns: float


def _used_groups(trace: Trace) -> list[tuple[int, ...] | None]:
    """Return the ranks of each process group that is used regularly, not just for a barrier. None means all ranks."""
    if groups := [group for group in trace.info.context.groups if group.operations >= _MIN_ROUNDS]:
        return [group.ranks for group in groups]
    lists = {match[1] for text in trace.texts if (match := _RANKS_OF_A_COLLECTIVE.search(text))}
    # A list of ranks that was shortened is taken to mean all ranks.
    return [tuple(map(int, text.split(","))) if _ALL_NUMBERS.fullmatch(text) else None for text in lists] or [
        None
    ]


def _rounds(steps: Steps) -> tuple[Array, Array]:
    """Return the starts and ends of the counted steps. With too few steps, each collective ends a round instead."""
    timetable = steps.timetable
    if len(steps.counted) >= _MIN_ROUNDS:
        start, end = steps.on_device
        return start[steps.counted], end[steps.counted]
    rows = timetable.rows(Meaning.COLLECTIVE_KERNEL if len(timetable.device_work) else Meaning.COLLECTIVE)
    ends = np.unique(timetable.spans.end[rows])
    return ends[:-1], ends[1:]


class Stragglers:
    """Compares the waiting times of ranks. It keeps only a few numbers for each rank."""

    _EVERYONE = -1

    def __init__(self) -> None:
        self._waits: dict[int, _Waits] = {}
        self._leader: dict[int, int] = {}

    def cluster_of(self, rank: int) -> int:
        """Return a number that is the same for all ranks that communicate with each other, directly or indirectly."""
        if not self._leader:  # no process groups are known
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
                low, high = sorted((self.cluster_of(rank), self.cluster_of(other)))
                self._leader[high] = low
        waiting = timetable.exposed_communication | timetable.waiting_for_peers
        start, end = _rounds(steps)
        if len(start) < _MIN_ROUNDS:
            return
        # Neighbouring rounds are merged, so that at most _MAX_ROUNDS remain.
        firsts = np.linspace(0, len(start), min(len(start), _MAX_ROUNDS), endpoint=False).astype(np.intp)
        waited = np.add.reduceat(waiting.between(start, end), firsts)
        wall = np.add.reduceat(end - start, firsts)
        earlier = self._waits[rank].shares[-4 * _MAX_ROUNDS :] if rank in self._waits else np.empty(0)
        shares = np.append(earlier, waited / np.maximum(wall, 1))
        self._waits[rank] = _Waits(timetable.trace.info.host, shares, float(np.median(end - start)))

    def waiting_share(self, rank: int | None) -> float:
        """Return the share of the median round that the rank waits, or 1 if that is not known."""
        waits = None if rank is None else self._waits.get(rank)
        return 1 if waits is None else float(np.median(waits.shares))

    @property
    def can_tell(self) -> bool:
        return len(self._waits) > 1

    def found(self) -> list[Straggler]:
        """Return at most one rank of each cluster: the one whose long waits are below a typical rank's short waits."""
        clusters: dict[int, list[tuple[float, int]]] = {}
        for rank in self._waits:
            clusters.setdefault(self.cluster_of(rank), []).append((self.waiting_share(rank), rank))
        stragglers = []
        for cluster in clusters.values():
            (least_share, rank), *others = sorted(cluster)
            if not others:
                continue
            typical_share, typical_rank = others[len(others) // 2]
            late = self._waits[rank]
            typical = self._waits[typical_rank]
            lead = typical_share - least_share
            is_steady = np.quantile(late.shares, 0.85) < np.quantile(typical.shares, 0.15)
            if is_steady and lead >= _MIN_LEAD_SHARE and lead * typical.step_ns >= _MIN_LEAD_NS:
                share = float(typical.shares.mean() - late.shares.mean())
                where = f"rank {rank} on {late.host}" if late.host else f"rank {rank}"
                stragglers.append(Straggler(rank, where, share, share * typical.step_ns / 1000, len(cluster)))
        return sorted(stragglers, key=lambda straggler: -straggler.share)
