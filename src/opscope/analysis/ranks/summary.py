"""Sums up where each rank of a distributed job spends its time. The traces themselves are not kept."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.ranks.stragglers import Stragglers
from opscope.trace.step_labels import step_rows
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

_POINT_TO_POINT = re.compile(r":(send|recv)\w*$")


@dataclass
class Rank:
    """The times of one rank, in microseconds. Compute and collectives may overlap."""

    rank: int
    host: str
    wall: float
    compute: float
    collectives: float
    waiting: float = 0
    """The part of `collectives` that was spent waiting for a later rank to arrive."""
    durations: dict[str, Array] = field(default_factory=dict, repr=False)


def _summary(timetable: Timetable, rank: int) -> Rank:
    """Measure the device's kernels if there are any, and otherwise the ops on the host."""
    trace = timetable.trace
    spans = trace.spans
    if len(timetable.device_work):
        computing = timetable.rows(Meaning.KERNEL)
        collectives = timetable.rows(Meaning.COLLECTIVE_KERNEL)
    else:
        computing = timetable.rows(Meaning.OP, Meaning.BACKWARD, Meaning.REGION)
        collectives = timetable.rows(Meaning.COLLECTIVE)
    collectives = collectives[np.argsort(spans.start[collectives])]
    # A send on one rank is a receive on another, so both get the same name.
    kinds = [_POINT_TO_POINT.sub(":send and receive", op.name) for op in trace.signatures]
    names = np.array(kinds, object)[spans.signature[collectives]]
    lengths = (spans.end[collectives] - spans.start[collectives]) / 1000
    return Rank(
        rank=rank,
        host=trace.info.host,
        wall=(trace.info.end_ns - trace.info.start_ns) / 1000,
        compute=timetable.during(computing).total / 1000,
        collectives=timetable.during(collectives).total / 1000,
        durations={name: lengths[names == name] for name in set(names)},
    )


def _with_waiting(ranks: list[Rank]) -> list[Rank]:
    """Return copies of the ranks with `waiting` set. The n-th collectives of one name are taken to be the same one.

    A collective ends for all ranks at once, so any time beyond that of the fastest rank is waiting.
    """
    ranks = [replace(rank) for rank in ranks]
    for name in set.intersection(*(set(rank.durations) for rank in ranks)):
        count = min(len(rank.durations[name]) for rank in ranks)
        lengths = np.stack([rank.durations[name][:count] for rank in ranks])
        for rank, waited in zip(ranks, (lengths - lengths.min(axis=0)).sum(axis=1).tolist(), strict=True):
            rank.waiting = min(rank.waiting + waited, rank.collectives)
    return ranks


class _Capture(NamedTuple):
    start_ns: int
    first_step: int | None
    summary: Rank


class RankTimes:
    def __init__(self) -> None:
        self._captures: dict[int, list[_Capture]] = {}
        self._world_size = 0
        self.has_collectives = False
        self.stragglers = Stragglers()

    def add(self, trace: Trace, rank: int) -> None:
        timetable = Timetable(trace)
        self.stragglers.add(rank, Steps(timetable))
        summary = _summary(timetable, rank)
        first_step = next(iter(step_rows(trace)), None)
        self._captures.setdefault(rank, []).append(_Capture(trace.info.start_ns, first_step, summary))
        self._world_size = max(self._world_size, trace.info.world_size or 0, rank + 1)
        self.has_collectives |= bool(summary.durations)

    def __len__(self) -> int:
        return len(self._captures)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self._world_size) if rank not in self._captures]

    def _side_by_side(self) -> list[list[Rank]]:
        """Group the captures that the ranks took together: by order, or by first step if some are missing."""
        is_complete = len(set(map(len, self._captures.values()))) == 1
        groups: dict[tuple[int | None, int], list[Rank]] = defaultdict(list)
        for captures in self._captures.values():
            seen: Counter[int | None] = Counter()
            for capture in sorted(captures, key=lambda capture: capture.start_ns):
                step = None if is_complete else capture.first_step
                groups[step, seen[step]].append(capture.summary)
                seen[step] += 1
        return list(groups.values())

    def rows(self) -> list[Rank]:
        """Return the sum of each rank's captures. Waiting is measured only in the captures that every rank has."""
        totals: dict[int, Rank] = {}
        for group in self._side_by_side():
            if len(group) == len(self):
                clusters: dict[int, list[Rank]] = defaultdict(list)
                for summary in group:
                    clusters[self.stragglers.cluster_of(summary.rank)].append(summary)
                group = [summary for cluster in clusters.values() for summary in _with_waiting(cluster)]
            for summary in group:
                total = totals.setdefault(summary.rank, Rank(summary.rank, summary.host, 0, 0, 0))
                total.wall += summary.wall
                total.compute += summary.compute
                total.collectives += summary.collectives
                total.waiting += summary.waiting
        return [totals[rank] for rank in sorted(totals)]
