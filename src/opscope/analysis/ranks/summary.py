"""Where each rank of a distributed job spends its time. Only a summary of each rank is kept."""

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
    """Times are microseconds. Compute and collectives may overlap."""

    rank: int
    host: str
    wall: float
    compute: float
    collectives: float
    waiting: float = 0
    """The part of `collectives` that was spent waiting for a later rank to arrive."""
    durations: dict[str, Array] = field(default_factory=dict, repr=False)


def _summary(timetable: Timetable, rank: int) -> Rank:
    """With kernels, the device's time counts; without, the ops'."""
    trace, spans = timetable.trace, timetable.spans
    if len(timetable.device_work):
        computing = timetable.rows(Meaning.KERNEL)
        collectives = timetable.rows(Meaning.COLLECTIVE_KERNEL)
    else:
        computing = timetable.rows(Meaning.OP, Meaning.BACKWARD, Meaning.REGION)
        collectives = timetable.rows(Meaning.COLLECTIVE)
    collectives = collectives[np.argsort(spans.start[collectives])]
    # One rank's send is another's receive.
    kinds = [_POINT_TO_POINT.sub(":send and receive", one.name) for one in trace.signatures]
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
    """A collective ends for all ranks at once, so each rank's time beyond the shortest is waiting.

    That needs no common clock. The n-th collectives of a name are taken to be the same one.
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
        self.stragglers = Stragglers()

    def add(self, trace: Trace) -> None:
        rank = trace.info.rank
        if rank is None:
            raise ValueError("it has no rank")
        timetable = Timetable(trace)
        self.stragglers.add(rank, Steps(timetable))
        capture = _Capture(trace.info.start_ns, next(iter(step_rows(trace)), None), _summary(timetable, rank))
        self._captures.setdefault(rank, []).append(capture)
        self._world_size = max(self._world_size, trace.info.world_size or 0, rank + 1)

    def __len__(self) -> int:
        return len(self._captures)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self._world_size) if rank not in self._captures]

    def _side_by_side(self) -> list[list[Rank]]:
        """The captures that ranks took together: by their order, or if some are missing, by their first step."""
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
        """Each sums a rank's captures. Waiting is measured only in those that every rank has."""
        totals: dict[int, Rank] = {}
        for group in self._side_by_side():
            circles: dict[int, list[Rank]] = defaultdict(list)
            for one in group:
                circles[self.stragglers.circle_of(one.rank)].append(one)
            measured = (one for circle in circles.values() for one in _with_waiting(circle))
            for one in measured if len(group) == len(self) else group:
                total = totals.setdefault(one.rank, Rank(one.rank, one.host, 0, 0, 0))
                total.wall += one.wall
                total.compute += one.compute
                total.collectives += one.collectives
                total.waiting += one.waiting
                for name, lengths in one.durations.items():
                    total.durations[name] = np.append(total.durations.get(name, []), lengths)
        return [totals[rank] for rank in sorted(totals)]
