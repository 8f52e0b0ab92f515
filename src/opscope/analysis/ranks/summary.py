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
from opscope.analysis.ranks.waits import Waits, waits_of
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
    """The lengths of the collectives of each name, in order."""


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
        durations={name: lengths[names == name].astype(np.float32) for name in set(names)},
    )


def _with_waiting(ranks: list[Rank]) -> list[Rank]:
    """Return copies of the ranks with `waiting` set. The n-th collectives of one name are taken to be the same one.

    A collective ends for all ranks at once, so any time beyond that of the fastest rank is waiting.
    """
    ranks = [replace(rank) for rank in ranks]
    for name in sorted({name for rank in ranks for name in rank.durations}):
        having = [rank for rank in ranks if name in rank.durations]
        durations = [rank.durations[name] for rank in having]
        shortest = np.full(max(map(len, durations)), np.inf, np.float32)
        for lengths in durations:  # A rank whose records end early must not shorten the others'.
            shortest[: len(lengths)] = np.minimum(shortest[: len(lengths)], lengths)
        for rank, lengths in zip(having, durations, strict=True):
            waited = float((lengths - shortest[: len(lengths)]).sum(dtype=np.float64))
            rank.waiting = min(rank.waiting + round(waited, 3), rank.collectives)
    return ranks


class Capture(NamedTuple):
    """One profile of one rank."""

    start_ns: int
    first_step: int | None
    world_size: int
    summary: Rank
    waits: Waits | None


def capture_of(trace: Trace, rank: int) -> Capture:
    steps = Steps.of(trace)
    first_step = next(iter(step_rows(trace)), None)
    world_size = max(trace.info.world_size or 0, rank + 1)
    return Capture(
        trace.info.start_ns, first_step, world_size, _summary(steps.timetable, rank), waits_of(steps)
    )


class RankTimes:
    def __init__(self) -> None:
        self._captures: dict[int, list[Capture]] = {}
        self._world_size = 0
        self.has_collectives = False
        self.stragglers = Stragglers()

    def add(self, capture: Capture) -> None:
        if capture.waits:
            self.stragglers.add(capture.waits)
        self._captures.setdefault(capture.summary.rank, []).append(capture._replace(waits=None))
        self._world_size = max(self._world_size, capture.world_size)
        self.has_collectives |= bool(capture.summary.durations)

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
