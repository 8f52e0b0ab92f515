"""A profile's steps, which of them are typical, and where each one's time goes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.step_bounds import find_bounds
from opscope.analysis.account.timetable import PHASES, Timetable
from opscope.pickling import public
from opscope.trace.selection import caused_at
from opscope.trace.tables import Array

START_UP, OUTLIER, INCOMPLETE, SLOW = "start-up", "outlier", "incomplete", "slow"
"""The kinds of step. A slow one is an outlier that recurs, and so is counted with the ordinary ones."""
_SET_APART = (START_UP, OUTLIER, INCOMPLETE)
_RECURRING = 2
_OFTEN = 3
_NOTICEABLE_NS = 1_000_000


@public
@dataclass
class Step:
    """In microseconds. The seven parts from `data_us` to `python_us` add up to `wall_us`."""

    step: int
    kind: str
    start_us: float
    wall_us: float
    data_us: float
    forward_us: float
    backward_us: float
    optimizer_us: float
    communication_us: float
    compile_us: float
    python_us: float
    device_busy_us: float
    """With the work that the step launched, whenever that ran."""
    device_wait_us: float
    """In which the host waited for a device. That time is also in one of the parts."""

    @property
    def is_counted(self) -> bool:
        return self.kind not in _SET_APART


class Steps:
    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable
        self.sign, self.start, self.end, self.numbers, self.are_guessed = find_bounds(timetable)
        self.wall = self.each(timetable.whole)
        self.kinds = self._kinds()
        self.counted = np.flatnonzero(~np.isin(self.kinds, _SET_APART))

    def __len__(self) -> int:
        return len(self.start)

    def each(self, moments: Intervals) -> Array:
        return moments.between(self.start, self.end)

    def holding(self, times: Array) -> Array:
        """The position of the step that each time is in, or -1."""
        at = self.start.searchsorted(times, "right") - 1
        return np.where(times < self.end[at], at, -1)

    @cached_property
    def counted_time(self) -> Intervals:
        return Intervals.covering(self.start[self.counted], self.end[self.counted]) & self.timetable.whole

    @cached_property
    def work(self) -> Intervals:
        """When an op or a device ran, in a step or not."""
        return (self.timetable.in_torch | self.timetable.busy) - self.timetable.compiling

    @cached_property
    def on_device(self) -> tuple[Array, Array]:
        """The steps' starts and ends as a device sees them, which may lag far behind the host."""
        rows = self.timetable.device_work
        if not len(rows):
            return self.start, self.end
        caused = caused_at(self.timetable.trace)[rows]
        order = np.argsort(caused, kind="stable")
        done = np.append(0, np.maximum.accumulate(self.timetable.spans.end[rows[order]]))
        start, end = (
            np.maximum(edge, done[caused[order].searchsorted(edge)]) for edge in (self.start, self.end)
        )
        return start, end

    def _kinds(self) -> Array:
        kinds, wall = np.full(len(self), "", object), self.wall
        if len(self) > 1 and self._ends_with_a_stub():
            kinds[-1], wall = INCOMPLETE, wall[:-1]
        later = np.median(wall[len(wall) // 2 :])
        is_long = (wall > 1.8 * later) & (wall > later + _NOTICEABLE_NS)
        first = int(np.append(is_long[: len(wall) // 2], False).argmin())
        if first > max(_OFTEN, len(wall) // 10):  # that lasts too long for a start-up
            first = 1
        if self.numbers[0] > 2 * _OFTEN:  # and that comes too late
            first = 0
        compiles = self.each(self.timetable.compiling)[: len(wall)] > 0
        if len(wall) > 1 and compiles.sum() >= _OFTEN:  # that is no start-up, but recompiling
            first = int(is_long[0] or compiles[0])
        kinds[:first] = START_UP
        typical = np.median(wall[first:])
        spread = np.median(np.abs(wall[first:] - typical))
        far = first + np.flatnonzero(wall[first:] > typical + max(typical, 6 * spread, _NOTICEABLE_NS))
        kinds[far] = OUTLIER if len(far) < _RECURRING else SLOW
        return kinds

    def _ends_with_a_stub(self) -> bool:
        """As after a loop's last `prof.step()`, or its last fetch, which finds no batch."""
        starts = np.sort(np.append(self.timetable.ops.start, self.timetable.backward.start), kind="stable")
        ops = starts.searchsorted(self.end) - starts.searchsorted(self.start)
        usual = np.median(ops[:-1])
        return bool(ops[-1] * 4 < usual if usual else self.wall[-1] * 10 < np.median(self.wall[:-1]))

    def rows(self) -> list[Step]:
        phases = [self.each(self.timetable.phases[phase]) for phase in PHASES]
        busy = self.timetable.busy.between(*self.on_device)
        waits = self.each(self.timetable.during(self.timetable.synchronizations))
        times = (
            np.stack(
                [self.start - self.timetable.trace.info.start_ns, self.wall, *phases, busy, waits], axis=1
            )
            / 1000
        )
        return [
            Step(number, kind, *row)
            for number, kind, row in zip(self.numbers.tolist(), self.kinds, times.tolist(), strict=True)
        ]
