"""Finds the ranks that the other ranks wait for.

A collective ends for all its ranks at once, so the rank that arrives last waits least. No common clock is needed.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.idle import NOT_THE_HOST
from opscope.analysis.ranks.waits import MIN_ROUNDS, Waits
from opscope.trace.contents import MAX_RANK
from opscope.trace.tables import Array

_MIN_LEAD_SHARE = 0.1
_MIN_LEAD_NS = 1_000_000
_LEAST_PART_OF_THE_DELAY = 0.4
"""A rank that causes less of the delay than this only takes turns with others."""
_MOST_EARLY = 0.25
_MIN_EARLY_SHARE = 0.25
_PEERS_COMPARED = 16
_WAITS_IN_A_BUBBLE = (*NOT_THE_HOST, "host_sync", "communication")
"""A stage of a pipeline that is done early waits outside any receive. It is not late."""
_NEXT_CAPTURE = 1 << 40


class Excess(NamedTuple):
    """What a late rank does for longer than the other ranks."""

    activity: str
    place: str
    us_per_step: float


class Straggler(NamedTuple):
    rank: int | None
    where: str
    share: float  # how much longer the other ranks wait, as a share of the steps' time
    lead_us: float  # the same, as the mean time in one step
    own_wait_us: float  # how long the rank itself waits in one step
    late_steps: int
    steps: int
    excess: Excess | None
    also_late: list[Waits]
    is_a_stage: bool


def _followed_by(earlier: Waits, later: Waits) -> Waits:
    """Join two captures of one rank."""
    keys = later.keys
    while np.isin(keys, earlier.keys).any():
        keys = keys + _NEXT_CAPTURE

    def joined(key: tuple[str, str]) -> Array:
        return np.concatenate([part.doing.get(key, 0 * part.wall) for part in (earlier, later)])

    return replace(
        later,
        rounds=earlier.rounds + later.rounds,
        keys=np.append(earlier.keys, keys),
        steps=np.append(earlier.steps, later.steps),
        wall=np.append(earlier.wall, later.wall),
        waiting=np.append(earlier.waiting, later.waiting),
        communicating=np.append(earlier.communicating, later.communicating),
        doing={key: joined(key) for key in earlier.doing | later.doing},
    )


def _lead(waits: Array) -> Array:
    """Return how much less each rank waits in each round than the upper median of the other ranks."""
    ordered = np.sort(waits, axis=0)
    middle = (len(waits) - 1) // 2
    return np.asarray(np.where(waits > ordered[middle], ordered[middle], ordered[middle + 1]) - waits)


class Cluster:
    """Ranks that communicate with each other, directly or indirectly, with their rounds side by side."""

    def __init__(self, members: list[Waits]) -> None:
        self.members = members
        self.is_a_pipeline = any(rank.is_a_stage for rank in members)
        keys, counts = np.unique(
            np.concatenate([np.unique(rank.keys) for rank in members]), return_counts=True
        )
        self._common = keys[counts == len(members)]
        lengths = [len(rank.keys) for rank in members]
        rounds = [rank.rounds for rank in members]
        # Numbers that do not start near 0 are the program's own. Others agree only if the ranks count alike.
        count_alike = max(rounds) <= 1.5 * min(rounds) or keys[0] > MIN_ROUNDS
        self._are_aligned = count_alike and len(self._common) >= max(MIN_ROUNDS, min(lengths) / 2)
        self._rounds = len(self._common) if self._are_aligned else min(lengths)
        walls = np.array([self._by_round(rank, rank.wall) for rank in members])
        self.wall = np.median(walls, axis=0)
        self.steps = self._by_round(members[0], members[0].steps)
        scale = 1 if self._are_aligned else self.wall / np.maximum(walls, 1)
        self.waiting = scale * np.array([self._by_round(rank, rank.waiting) for rank in members])
        self.lead = _lead(self.waiting)
        self.delay = self.lead.max(axis=0)
        self._lead_in_all = _lead(
            scale * np.array([self._by_round(rank, rank.communicating) for rank in members])
        )

    def _by_round(self, rank: Waits, values: Array) -> Array:
        """If the ranks do not count the same steps, cut each rank's run into equally many parts."""
        if self._are_aligned:
            is_common = np.isin(rank.keys, self._common)
            return np.bincount(
                self._common.searchsorted(rank.keys[is_common]), values[is_common], self._rounds
            )
        return np.bincount(np.arange(len(values)) * self._rounds // len(values), values, self._rounds)

    def share(self, times: Array) -> float:
        return float(times.sum() / max(self.wall.sum(), 1))

    def is_large(self, times: Array) -> bool:
        """One bad round is not enough."""
        others = np.argsort(times)[:-1]
        least_ns = max(_MIN_LEAD_SHARE * self.wall[others].sum(), _MIN_LEAD_NS * self.steps[others].sum())
        return bool(times[others].sum() >= least_ns)

    @property
    def waiting_for_late_ranks(self) -> float:
        """The sum over the ranks of the share of time that each waits beyond the rank that is last."""
        return self.share(self.waiting - self.waiting.min(axis=0))

    @cached_property
    def always_early(self) -> list[Waits]:
        """The ranks that wait long for the last rank in nearly every round."""
        shares = (self.waiting - self.waiting.min(axis=0)) / np.maximum(self.wall, 1)
        is_early = np.quantile(shares, 0.1, axis=1) >= _MIN_EARLY_SHARE
        return [rank for rank, early in zip(self.members, is_early, strict=True) if early]

    def _is_late(self, number: int) -> bool:
        lead = self.lead[number]
        is_steady = -lead[lead < 0].sum() <= _MOST_EARLY * lead[lead > 0].sum()
        is_the_cause = lead.sum() >= _LEAST_PART_OF_THE_DELAY * self.delay.sum()
        # A rank may also wait less because it overlaps better. Its collectives are then no shorter.
        arrives_last = 2 * self._lead_in_all[number].sum() >= lead.sum()
        return is_steady and is_the_cause and arrives_last and self.is_large(lead)

    def _excess(self, late: Waits, peers: list[Waits], is_late: Array) -> Excess | None:
        def times(rank: Waits) -> Counter[tuple[str, str]]:
            by_place = Counter[tuple[str, str]]()
            for key, values in rank.doing.items():
                by_place[key] = self._by_round(rank, values)[is_late].sum()
            return by_place

        own = times(late)
        theirs = [times(peer) for peer in peers[:: ceil(len(peers) / _PEERS_COMPARED)]]

        def beyond_others(activity: str, place: str | None = None) -> float:
            amounts = [
                sum(time for key, time in rank.items() if key[0] == activity and place in (None, key[1]))
                for rank in (own, *theirs)
            ]
            return float(amounts[0] - np.median(amounts[1:]))

        if not own:
            return None
        activity = max(dict.fromkeys(activity for activity, _ in own), key=beyond_others)
        place = max((key[1] for key in own if key[0] == activity), key=lambda at: beyond_others(activity, at))
        total_ns = beyond_others(activity)
        if 3 * beyond_others(activity, place) < total_ns:  # It is spread over many places.
            place = ""
        return Excess(activity, place, total_ns / self.steps[is_late].sum() / 1000) if total_ns > 0 else None

    @cached_property
    def straggler(self) -> Straggler | None:
        late = list(filter(self._is_late, np.argsort(-self.lead.sum(axis=1), kind="stable").tolist()))
        if not late:
            return None
        rank = self.members[late[0]]
        lead = self.lead[late[0]]
        is_late = lead >= _MIN_LEAD_SHARE * self.wall
        peers = [self.members[number] for number in np.setdiff1d(np.arange(len(self.members)), late)]
        excess = self._excess(rank, peers, is_late) if peers else None
        if self.is_a_pipeline and (excess is None or excess.activity in _WAITS_IN_A_BUBBLE):
            return None
        return Straggler(
            rank=rank.rank,
            where=rank.name,
            share=self.share(lead),
            lead_us=float(lead.sum() / self.steps.sum()) / 1000,
            own_wait_us=float(self.waiting[late[0]].sum() / self.steps.sum()) / 1000,
            late_steps=int(self.steps[is_late].sum()),
            steps=int(self.steps.sum()),
            excess=excess,
            also_late=[self.members[number] for number in sorted(late[1:])],
            is_a_stage=self.is_a_pipeline,
        )


class Stragglers:
    """Compares the waiting times of ranks. A device of a process without a rank takes part as a rank does."""

    _EVERYONE = -1

    def __init__(self) -> None:
        self._waits: dict[int, Waits] = {}
        self._leader: dict[int, int] = {}
        self._unranked: dict[str, int] = {}

    def cluster_of(self, rank: int) -> int:
        """Return a number that is the same for all ranks that communicate with each other, directly or indirectly."""
        while (leader := self._leader.get(rank, rank)) != rank:
            self._leader[rank] = self._leader.get(leader, leader)
            rank = leader
        return rank

    def _join(self, first: int, second: int) -> None:
        low, high = sorted((self.cluster_of(first), self.cluster_of(second)))
        self._leader[high] = low

    def add(self, waits: Waits, source: int = 0) -> None:
        """`source` numbers the file. Devices without a rank are compared only within one file."""
        vars(self).pop("clusters", None)
        rank = waits.rank
        if rank is None:
            rank = self._unranked.setdefault(f"{source} {waits.name}", MAX_RANK + 1 + len(self._unranked))
            self._join(rank, self._EVERYONE - 1 - source)
        else:
            for group in waits.groups:
                for other in group or [self._EVERYONE]:
                    self._join(rank, other)
        if len(waits.keys) >= MIN_ROUNDS:
            waits = replace(waits, groups=[])
            self._waits[rank] = _followed_by(self._waits[rank], waits) if rank in self._waits else waits

    def least_waiting_rank(self) -> int | None:
        """Return the straggler, or else the rank that comes closest to being one."""
        if stragglers := self.found():
            return stragglers[0].rank
        ranks = sorted(self._waits.values(), key=lambda rank: rank.waiting.sum() / max(rank.wall.sum(), 1))
        return ranks[0].rank if ranks else None

    @property
    def can_tell(self) -> bool:
        return len(self._waits) > 1

    @cached_property
    def clusters(self) -> list[Cluster]:
        members = defaultdict(list)
        for rank in sorted(self._waits):
            members[self.cluster_of(rank)].append(self._waits[rank])
        return [Cluster(ranks) for ranks in members.values() if len(ranks) > 1]

    def found(self) -> list[Straggler]:
        """Return the latest rank of each cluster that has one, the largest delay first."""
        stragglers = filter(None, (cluster.straggler for cluster in self.clusters))
        return sorted(stragglers, key=lambda straggler: -straggler.share)
