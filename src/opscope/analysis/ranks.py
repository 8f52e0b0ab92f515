"""Where each rank of a distributed job spends its time. Only a summary of each rank is kept."""

import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from opscope import old_paths
from opscope.trace.records import EventKind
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


class RankTimes:
    def __init__(self) -> None:
        self._ranks: dict[int, Rank] = {}
        self._world_size = 0

    def add(self, trace: Trace) -> None:
        rank = trace.info.rank
        if rank is None or rank in self._ranks:
            raise ValueError("it has no rank" if rank is None else f"an earlier file is rank {rank} too")
        self._ranks[rank] = _summary(trace, rank)
        self._world_size = max(self._world_size, trace.info.world_size or 0, rank + 1)

    def __len__(self) -> int:
        return len(self._ranks)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self._world_size) if rank not in self._ranks]

    def rows(self) -> list[Rank]:
        """A collective ends for all ranks at once, so each rank's time beyond the shortest is waiting.

        That needs no common clock. The n-th collectives of a name are taken to be the same one.
        """
        ranks = [replace(self._ranks[number]) for number in sorted(self._ranks)]
        for name in set.intersection(*(set(rank.durations) for rank in ranks)) if ranks else ():
            count = min(len(rank.durations[name]) for rank in ranks)
            lengths = np.stack([rank.durations[name][:count] for rank in ranks])
            for rank, waited in zip(ranks, (lengths - lengths.min(axis=0)).sum(axis=1).tolist(), strict=True):
                rank.waiting = min(rank.waiting + waited, rank.collectives)
        return ranks


if not TYPE_CHECKING:
    __getattr__ = old_paths.moved_names(__name__)
