"""Finds what grew per step from the baselines to a new profile, and decides if the growth is more than noise."""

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
_ENOUGH_STEPS = 8
_ENOUGH_OPS = 10
_FAST_QUANTILE = 0.1
_SMALL_PERCENT = 2
_STALLS = 2
_LONGEST_STALL_US = 30_000
"""A busy machine may delay `_STALLS` steps for any time, and more steps for this long."""
_SIGNIFICANT = 2.0
"""The rank sum is significant from this many standard deviations above its mean."""


@dataclass
class Difference:
    measure: str
    name: str
    before: float
    """The figure of a fast step, from the baseline in which it is largest."""
    after: float
    percent: float | None
    """The growth as a percentage of `before`, or None if the row is new."""
    share: float
    """The growth as a percentage of the measure's total. For host times, that total is the wall time."""
    is_regression: bool


def _is_clearly_larger(before: Array, after: Array) -> bool:
    """Run the Mann-Whitney test on the fastest third of the steps. With too few steps to test, return True."""
    before, after = (np.sort(side)[: max(len(side) // 3, _ENOUGH_STEPS)] for side in (before, after))
    if min(len(before), len(after)) < _ENOUGH_STEPS:
        return True
    wins = (before.searchsorted(after, "left") + before.searchsorted(after, "right")).sum() / 2
    pairs = len(before) * len(after)
    return bool(wins - pairs / 2 >= _SIGNIFICANT * sqrt(pairs * (len(before) + len(after) + 1) / 12))


def _figures(key: Key, samples: list[Array]) -> list[float]:
    """Return a fast step's figure for each profile, since noise only adds time. Use the median if that is 0."""
    fast = [float(np.quantile(values, _FAST_QUANTILE, method="higher")) for values in samples]
    return fast if all(fast) and key.measure != CALLS else [float(np.median(values)) for values in samples]


def _slowdown(before: dict[Key, Array], after: dict[Key, Array]) -> float:
    """Estimate how much slower the machine became, from the median op that is called as often as before.

    Most ops are short, and a busy cache slows them about twice as much as longer work. So take the square root.
    """
    ratios = []
    for key, times in after.items():
        calls = Key(CALLS, key.name)
        if key.measure == SELF_CPU and key.name != TOTAL and calls in before and calls in after:
            old = np.quantile(before[key], _FAST_QUANTILE)
            if old and np.median(before[calls]) == np.median(after[calls]):
                ratios.append(np.quantile(times, _FAST_QUANTILE) / old)
    return (sqrt(np.median(ratios)) or 1) if len(ratios) >= _ENOUGH_OPS else 1


def _has_grown(key: Key, old: float, new: float, limit: float, slowdown: float, share: float) -> bool:
    """Judge the growth with and without the slowdown. One must exceed the limit, and the other half of it."""
    if not old:
        return bool(new)
    ratio = new / old
    if key.measure == SELF_CPU and share < _SMALL_PERCENT:  # A short op's time is noisier.
        limit *= 2
    least, most = sorted([ratio, ratio / slowdown if key.measure in (WALL, PYTHON, SELF_CPU) else ratio])
    return (most > 1 + limit and least > 1 + limit / 2) or (key.measure == WALL and ratio > 1 + limit)


def _have_like_steps(before: Samples, after: Samples) -> bool:
    """Return whether the steps of both were found by the same marker, or have about as many ops."""
    if WHOLE in (before.definition, after.definition):
        return False
    calls = [np.median(side.per_step[Key(CALLS, TOTAL)]) for side in (before, after)]
    return before.definition == after.definition or bool(0 < max(calls) < 1.9 * min(calls))


class Comparison:
    def __init__(self, baselines: Sequence[Samples], new: Samples) -> None:
        self._profiles = profiles = [*baselines, new]
        self.definition = new.definition
        self.is_per_step = all(_have_like_steps(baseline, new) for baseline in baselines)
        self.steps = [profile.steps for profile in profiles]
        *self._baselines, self._new = (run.per_step if self.is_per_step else run.in_all for run in profiles)
        self._measures_of_each = [baseline.measures for baseline in baselines]
        old_measures = set.union(*self._measures_of_each)
        self._measures = new.measures & old_measures
        self.uncompared = [measure for measure in MEASURES if measure in new.measures ^ old_measures]
        """The measures that only one side has."""
        self.slowdowns = [_slowdown(old, self._new) if self.is_per_step else 1 for old in self._baselines]

    def _before(self, key: Key) -> list[tuple[Array, float]]:
        """Return the samples of each baseline that has the measure, and the machine's slowdown since then."""
        return [
            (baseline.get(key, np.zeros(len(baseline[Key(WALL, TOTAL)]))), slowdown)
            for baseline, slowdown, measures in zip(
                self._baselines, self.slowdowns, self._measures_of_each, strict=True
            )
            if key.measure in measures
        ]

    @property
    def _takes_longer(self) -> bool:
        """Whether the total wall time grew. If it did not, more time outside ops only means faster ops."""
        key = Key(WALL, TOTAL)
        return all(self._new[key].sum() > baseline[key].sum() for baseline in self._baselines)

    def _slow_steps(self, threshold: float | None) -> Iterator[Difference]:
        """Compare the mean wall time, because a cost that comes only every few steps does not move a quantile."""
        key = Key(WALL, TOTAL)
        *befores, after = (np.sort(profile[key]) for profile in (*self._baselines, self._new))
        if min(map(len, (*befores, after))) >= _ENOUGH_STEPS:
            old = max(float(before[:-_STALLS].mean()) for before in befores)
            new = float(after[:-_STALLS].mean())
            longest = max(before[-_STALLS - 1] for before in befores)
            has_slow_steps = after[-_STALLS - 1] > max(2 * longest, longest + _LONGEST_STALL_US)
            percent = 100 * (new - old) / (old or 1)
            is_regression = threshold is not None and percent > threshold and bool(has_slow_steps)
            name = f"(mean, but for the {_STALLS} slowest)"
            yield Difference(WALL, name, old, new, percent, percent, is_regression)

    def _around_the_steps(self, threshold: float | None) -> Iterator[Difference]:
        """Compare the work around guessed steps. It has one sample, so judge it against the whole profile."""
        around = [profile.around_us for profile in self._profiles if profile.around_us is not None]
        if self.is_per_step and len(around) == len(self._profiles):
            old, new = max(around[:-1]), around[-1]
            whole = max(baseline.in_all[Key(WALL, TOTAL)].item() for baseline in self._profiles[:-1])
            share = 100 * (new - old) / whole
            is_regression = threshold is not None and share > threshold and new - old > _LONGEST_STALL_US
            percent = 100 * (new - old) / old if old else None
            name = "(ops before the steps, and in the last)"
            yield Difference(WALL, name, old, new, percent, share, is_regression)

    def _whole(self, key: Key) -> float:
        if key.measure != PEAK:
            key = Key(key.measure if key.measure in (CALLS, DEVICE) else WALL, TOTAL)
        return max(float(np.median(before)) for before, _ in self._before(key))

    def differences(self, threshold: float | None, min_share: float) -> list[Difference]:
        """Return each measure's total, and then its rows with the largest growth first. Both limits are in %."""
        rows = [*self._slow_steps(threshold), *self._around_the_steps(threshold)]
        for key, after in self._new.items():
            if key.measure not in self._measures:
                continue
            befores = self._before(key)
            *olds, new = _figures(key, [*(before for before, _ in befores), after])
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
            percent = 100 * (new - old) / old if old else None
            rows.append(Difference(*key, old, new, percent, share, is_regression))
        return sorted(rows, key=lambda row: (MEASURES.index(row.measure), row.name != TOTAL, -row.share))
