"""What grew from some baselines to a new profile, step for step, and whether by more than noise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np

from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.diff.step_samples import (
    CALLS,
    DEVICE,
    PEAK,
    PYTHON,
    SELF_CPU,
    TOTAL,
    WALL,
    Key,
    Samples,
)
from opscope.trace.tables import Array

MEASURES = (WALL, PYTHON, SELF_CPU, CALLS, DEVICE, PEAK)
_ENOUGH_STEPS, _ENOUGH_OPS = 8, 10
_QUICK = 0.1
_SMALL_SHARE = 2
_STALLS, _LONGEST_STALL_US = 2, 30_000
"""What a busy machine may do to a run: hold up two steps for any time, and more of them for this long."""
_SIGNIFICANT = 2.0
"""Standard deviations of the rank sum."""


@dataclass
class Difference:
    measure: str
    name: str
    before: float
    """A quick step's, in the baseline where it is largest."""
    after: float
    percent: float | None
    """None for something new."""
    share: float
    """The growth as a percentage of its measure's total; for the host's times, of the wall time."""
    is_regression: bool


def _is_clearly_larger(before: Array, after: Array) -> bool:
    """By Mann and Whitney's test, on the quicker third. A few steps can prove nothing, and are taken at their word."""
    before, after = (np.sort(one)[: max(len(one) // 3, _ENOUGH_STEPS)] for one in (before, after))
    if min(len(before), len(after)) < _ENOUGH_STEPS:
        return True
    wins = (before.searchsorted(after, "left") + before.searchsorted(after, "right")).sum() / 2
    pairs = len(before) * len(after)
    return bool(wins - pairs / 2 >= _SIGNIFICANT * sqrt(pairs * (len(before) + len(after) + 1) / 12))


def _figures(key: Key, samples: list[Array]) -> list[float]:
    """Other processes only ever add time, so a quick step tells most. The median serves for what some steps lack."""
    quick = [float(np.quantile(one, _QUICK, method="higher")) for one in samples]
    return quick if all(quick) and key.measure != CALLS else [float(np.median(one)) for one in samples]


def _slowdown(before: dict[Key, Array], after: dict[Key, Array]) -> float:
    """Of the machine, by the median op that is called as often as before. Most ops are all overhead.

    They feel a neighbour's use of the caches about twice as much as longer work does, hence the root.
    """
    ratios = []
    for key, times in after.items():
        calls = Key(CALLS, key.name)
        if key.measure == SELF_CPU and key.name != TOTAL and calls in before and calls in after:
            old = np.quantile(before[key], _QUICK)
            if old and np.median(before[calls]) == np.median(after[calls]):
                ratios.append(np.quantile(times, _QUICK) / old)
    return (sqrt(np.median(ratios)) or 1) if len(ratios) >= _ENOUGH_OPS else 1


def _has_grown(key: Key, old: float, new: float, limit: float, slowdown: float, share: float) -> bool:
    """A time may or may not follow the machine's speed. Read one way it must pass the limit, the other half of it."""
    if not old:
        return bool(new)
    ratio = new / old
    if key.measure == SELF_CPU and share < _SMALL_SHARE:  # a short op's time follows the caches
        limit *= 2
    least, most = sorted([ratio, ratio / slowdown if key.measure in (WALL, PYTHON, SELF_CPU) else ratio])
    return (most > 1 + limit and least > 1 + limit / 2) or (key.measure == WALL and ratio > 1 + limit)


def _have_like_steps(before: Samples, after: Samples) -> bool:
    """They were found by one sign, or have about as many ops."""
    if WHOLE in (before.sign, after.sign):
        return False
    calls = [np.median(one.per_step[Key(CALLS, TOTAL)]) for one in (before, after)]
    return before.sign == after.sign or bool(0 < max(calls) < 1.9 * min(calls))


class Comparison:
    def __init__(self, baselines: Sequence[Samples], new: Samples) -> None:
        everyone = [*baselines, new]
        self._everyone = everyone
        self.sign = new.sign
        self.is_per_step = all(_have_like_steps(one, new) for one in baselines)
        self.steps = [one.steps for one in everyone]
        *self._baselines, self._new = (one.per_step if self.is_per_step else one.in_all for one in everyone)
        self._measures_of_each = [one.measures for one in baselines]
        self._measures = new.measures & set.union(*(one.measures for one in baselines))
        self.uncompared = [
            one
            for one in MEASURES
            if one not in self._measures and any(one in each.measures for each in everyone)
        ]
        """The measures that only one side has."""
        self.slowdowns = [_slowdown(one, self._new) if self.is_per_step else 1 for one in self._baselines]

    def _before(self, key: Key) -> list[tuple[Array, float]]:
        """Of each baseline that has the measure, with the machine's slowdown since."""
        return [
            (one.get(key, np.zeros(len(one[Key(WALL, TOTAL)]))), slowdown)
            for one, slowdown, measures in zip(
                self._baselines, self.slowdowns, self._measures_of_each, strict=True
            )
            if key.measure in measures
        ]

    @property
    def _takes_longer(self) -> bool:
        """In total. If not, more time outside ops is only what they have left over."""
        key = Key(WALL, TOTAL)
        return all(self._new[key].sum() > one[key].sum() for one in self._baselines)

    def _slow_steps(self, threshold: float | None) -> Iterator[Difference]:
        """A cost that comes in every few steps leaves the median as it was."""
        key = Key(WALL, TOTAL)
        *befores, after = (np.sort(one[key]) for one in (*self._baselines, self._new))
        if min(map(len, (*befores, after))) >= _ENOUGH_STEPS:
            old, new = max(float(one[:-_STALLS].mean()) for one in befores), float(after[:-_STALLS].mean())
            longest = max(one[-_STALLS - 1] for one in befores)
            has_slow_steps = after[-_STALLS - 1] > max(2 * longest, longest + _LONGEST_STALL_US)
            percent = 100 * (new - old) / (old or 1)
            is_regression = threshold is not None and percent > threshold and bool(has_slow_steps)
            yield Difference(
                WALL, f"(mean, but for the {_STALLS} slowest)", old, new, percent, percent, is_regression
            )

    def _around_the_steps(self, threshold: float | None) -> Iterator[Difference]:
        """What does not repeat has one sample, so it must grow by the threshold's share of the whole profile."""
        around = [one.around_us for one in self._everyone if one.around_us is not None]
        if self.is_per_step and len(around) == len(self._everyone):
            old, new = max(around[:-1]), around[-1]
            whole = max(one.in_all[Key(WALL, TOTAL)].item() for one in self._everyone[:-1])
            share = 100 * (new - old) / whole
            is_regression = threshold is not None and share > threshold and new - old > _LONGEST_STALL_US
            percent = 100 * (new - old) / old if old else None
            yield Difference(
                WALL, "(ops before the steps, and in the last)", old, new, percent, share, is_regression
            )

    def _whole(self, key: Key) -> float:
        if key.measure != PEAK:
            key = Key(key.measure if key.measure in (CALLS, DEVICE) else WALL, TOTAL)
        return max(float(np.median(one)) for one, _ in self._before(key))

    def differences(self, threshold: float | None, min_share: float) -> list[Difference]:
        """By measure: its total, and then the most grown first. The two limits are percentages."""
        found = [*self._slow_steps(threshold), *self._around_the_steps(threshold)]
        for key, after in self._new.items():
            if key.measure not in self._measures:
                continue
            befores = self._before(key)
            *olds, new = _figures(key, [*(one for one, _ in befores), after])
            old = max(olds)
            share = 100 * (new - old) / (self._whole(key) or new or 1)
            is_regression = (
                threshold is not None
                and (key.measure != PYTHON or self.is_per_step or self._takes_longer)
                and (share > min_share or key.measure == WALL)
                and all(
                    _has_grown(key, its_old, new, threshold / 100, slowdown, share)
                    and (not its_old or _is_clearly_larger(before, after))
                    for its_old, (before, slowdown) in zip(olds, befores, strict=True)
                )
            )
            found.append(
                Difference(*key, old, new, 100 * (new - old) / old if old else None, share, is_regression)
            )
        return sorted(found, key=lambda one: (MEASURES.index(one.measure), one.name != TOTAL, -one.share))
