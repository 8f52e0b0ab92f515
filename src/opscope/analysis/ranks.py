"""Where each rank of a distributed job spends its time. Only a summary of each rank is kept."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opscope import old_paths
from opscope.trace.records import EventKind
from opscope.trace.step_labels import step_rows
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

_HOST_COLLECTIVE = re.compile(r"(gloo|mpi|ucc|nccl|xccl):")
_DEVICE_COLLECTIVE = re.compile(r"(nccl|rccl|msccl)", re.I)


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


def _covered_us(start: Array, end: Array) -> float:
    order = np.argsort(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    return float((reach - np.maximum(start, np.append(start[:1], reach[:-1]))).sum()) / 1000


def _summary(trace: Trace, rank: int) -> Rank:
    """With kernels, the device's time counts; without, the ops'."""
    spans, signatures = trace.spans, trace.signatures
    if any(one.kind is EventKind.DEVICE for one in signatures):
        is_work = trace.per_signature(
            one.kind is EventKind.DEVICE and not one.is_user_annotation for one in signatures
        )
        is_collective = is_work & trace.per_signature(
            bool(_DEVICE_COLLECTIVE.match(one.name)) for one in signatures
        )
    else:
        is_work = trace.per_signature(
            one.kind is EventKind.OP and not one.name.startswith("c10d::") for one in signatures
        )
        is_collective = trace.per_signature(bool(_HOST_COLLECTIVE.match(one.name)) for one in signatures)
    computing, collectives = is_work & ~is_collective, np.flatnonzero(is_collective)
    collectives = collectives[np.argsort(spans.start[collectives])]
    names = np.array([one.name for one in signatures], object)[spans.signature[collectives]]
    lengths = (spans.end[collectives] - spans.start[collectives]) / 1000
    return Rank(
        rank=rank,
        host=trace.info.host,
        wall=(trace.info.end_ns - trace.info.start_ns) / 1000,
        compute=_covered_us(spans.start[computing], spans.end[computing]),
        collectives=_covered_us(spans.start[collectives], spans.end[collectives]),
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release's pickle has one summary for each rank."""
        captures = {rank: [_Capture(0, None, summary)] for rank, summary in state.pop("_ranks", {}).items()}
        vars(self).update({"_captures": captures} | state)

    def add(self, trace: Trace) -> None:
        rank = trace.info.rank
        if rank is None:
            raise ValueError("it has no rank")
        capture = _Capture(trace.info.start_ns, next(iter(step_rows(trace)), None), _summary(trace, rank))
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
            for one in _with_waiting(group) if len(group) == len(self) else group:
                total = totals.setdefault(one.rank, Rank(one.rank, one.host, 0, 0, 0))
                total.wall += one.wall
                total.compute += one.compute
                total.collectives += one.collectives
                total.waiting += one.waiting
                for name, lengths in one.durations.items():
                    total.durations[name] = np.append(total.durations.get(name, []), lengths)
        return [totals[rank] for rank in sorted(totals)]


if not TYPE_CHECKING:
    __getattr__ = old_paths.moved_names(__name__)
