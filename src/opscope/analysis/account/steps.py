"""Decides which steps are typical, and splits the time of each step into phases."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opscope.analysis.account.account import PHASES, Account
from opscope.analysis.account.inference import DECODE, find_inference, stages_of_steps
from opscope.analysis.account.intervals import Intervals, union_by_group
from opscope.analysis.account.segments import State
from opscope.analysis.account.step_bounds import LABEL_RUNS, find_bounds
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.usage import Usage
from opscope.pickling import public
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

START_UP = "start-up"
OUTLIER = "outlier"
INCOMPLETE = "incomplete"
SLOW = "slow"  # an outlier that recurs, and therefore counts
_NOT_COUNTED = (START_UP, OUTLIER, INCOMPLETE)
_START_UP_STEPS = 3
_START_UP_SLOWDOWN = 1.8
_OUTLIER_DEVIATIONS = 6
_NOTICEABLE_NS = 1_000_000


@public
@dataclass
class Step:
    """One step's times, in microseconds. The seven phases from `data_us` to `python_us` add up to `wall_us`.

    `step` is the step's number, and `start_us` counts from the start of the profile. `kind` is "start-up", "outlier",
    "incomplete", "slow", or "" for an ordinary step. `python_us` is the time that is in no other phase.
    """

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
    """The device's time on the work that this step launched, even if the work ran later."""
    device_wait_us: float
    """The time in which the host waited for a device. It is also part of one of the phases."""
    waiting_us: float = 0
    """The part of `python_us` in which the thread was blocked, or had no core."""
    cpu_us: float | None = None
    """The CPU time of all threads of the process. This field and those below it need `with_lines`."""
    core_wait_us: float | None = None
    """The time in which the thread was ready to run, but had no core."""
    page_faults: int | None = None
    resident_bytes: int | None = None
    """The resident memory at the end of the step, without mapped files."""
    stage: str = ""
    """In a server or in `generate()`, this is "prefill", "decode" or "mixed". Otherwise it is empty."""
    batch_size: int | None = None
    """The number of requests or sequences in a step that has a stage, if the profile has it."""

    @property
    def is_counted(self) -> bool:
        """Whether findings and comparisons use this step. Start-up, outlier and incomplete steps are not counted."""
        return self.kind not in _NOT_COUNTED


class Steps:
    """The steps of one profile, as arrays with an element for each step. `counted` has the typical steps' positions."""

    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable
        inference = find_inference(timetable, lambda: self.account)
        self.definition, self.start, self.end, self.numbers, self.are_guessed = find_bounds(
            timetable, inference
        )
        self.stages, self.batch_sizes = stages_of_steps(inference, self.start, self.end)
        self.has_stages = bool((self.stages != "").any())
        self.wall = self.each(timetable.whole)
        self.kinds = self._kinds()
        self.counted = np.flatnonzero(~np.isin(self.kinds, _NOT_COUNTED))

    @classmethod
    def of(cls, trace: Trace) -> "Steps":
        """Return the steps of a trace. All reports share them, until the trace is released."""
        return trace.tree.shared(cls, None, lambda: cls(Timetable(trace)))

    def __len__(self) -> int:
        return len(self.start)

    def each(self, moments: Intervals) -> Array:
        """Return how many nanoseconds of `moments` lie in each step."""
        return moments.between(self.start, self.end)

    @cached_property
    def counted_time(self) -> Intervals:
        return Intervals.covering(self.start[self.counted], self.end[self.counted]) & self.timetable.whole

    @cached_property
    def account(self) -> Account:
        return Account.of_main_thread(self.timetable)

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.timetable.trace)

    @cached_property
    def run(self) -> Intervals:
        """The time from the end of the start-up to the end of the last work, inside or outside the steps."""
        timetable = self.timetable
        if len(self) == 1 and not self.has_stages:
            return timetable.whole - self.account.importing
        end = self.work.end.max(initial=0)
        lasts_until_the_exit = self.are_guessed and timetable.trace.info.is_whole_program
        if not lasts_until_the_exit:
            end = max(end, self.end[self.counted[-1]])
        first = np.argmax(self.kinds != START_UP)
        return (Intervals.of([(self.on_device[0][first], end)]) & timetable.whole) - self.without_requests

    @cached_property
    def without_requests(self) -> Intervals:
        """The time between the steps of a server or of `generate()` in which nothing runs."""
        if not self.has_stages:
            return Intervals.of([])
        start, end = self.on_device
        return Intervals.covering(end[:-1], start[1:]) - self.work

    @cached_property
    def work(self) -> Intervals:
        """The time in which an op or a device ran, inside or outside the steps."""
        return (self.timetable.in_torch | self.timetable.busy) - self.timetable.compiling

    @cached_property
    def on_device(self) -> tuple[Array, Array]:
        """The starts and ends of the steps on the device, which may be far behind the host."""
        rows = self.timetable.device_work
        if not len(rows):
            return self.start, self.end
        caused = self.timetable.caused_at[rows]
        order = np.argsort(caused, kind="stable")
        done = np.append([0], np.maximum.accumulate(self.timetable.spans.end[rows[order]]))
        start = np.maximum(self.start, done[caused[order].searchsorted(self.start)])
        end = np.maximum(self.end, done[caused[order].searchsorted(self.end)])
        return np.maximum(start, np.minimum(self.end_of_earlier_work, end)), end

    @cached_property
    def end_of_earlier_work(self) -> int:
        """The time until which the device is busy with work that the trace lacks, from before the recording."""
        waits = self.timetable.behind_earlier_work
        if not len(waits):
            return 0
        busy_before = self.timetable.busy.before(waits.start[:1]).item()
        return int(waits.end[0]) if 10 * busy_before < waits.end[0] - waits.start[0] else 0

    @cached_property
    def device_busy(self) -> Array:
        """The time in which a device runs the work that each step launched."""
        spans = self.timetable.spans
        work = self.timetable.device_work
        caused = self.timetable.caused_at[work]
        step = self.start.searchsorted(caused, "right") - 1
        is_in_a_step = (step >= 0) & (caused < self.end[step])
        work = work[is_in_a_step]
        return union_by_group(spans.start[work], spans.end[work], step[is_in_a_step], len(self))

    def _kinds(self) -> Array:
        kinds = np.full(len(self), "", object)
        # A prefill is long by nature, so only the other steps are compared with each other.
        alike = np.flatnonzero((self.stages == "") | (self.stages == DECODE))
        can_end_early = self.definition != LABEL_RUNS and not self.stages[-1]
        if len(self) > 1 and can_end_early and self._last_is_incomplete():
            kinds[-1] = INCOMPLETE
            alike = alike[:-1]
        if not len(alike):
            return kinds
        wall = self.wall[alike]
        first = self._count_start_up_steps(alike)
        kinds[alike[:first]] = START_UP
        median = np.median(wall[first:])
        deviation = np.median(np.abs(wall[first:] - median))
        limit = median + max(median, _OUTLIER_DEVIATIONS * deviation, _NOTICEABLE_NS)
        outliers = alike[first:][wall[first:] > limit]
        kinds[outliers] = OUTLIER if len(outliers) == 1 else SLOW
        return kinds

    def _count_start_up_steps(self, positions: Array) -> int:
        wall = self.wall[positions]
        later = np.median(wall[len(wall) // 2 :])
        is_long = (wall > _START_UP_SLOWDOWN * later) & (wall > later + _NOTICEABLE_NS)
        compiles = self.each(self.timetable.compiling)[positions] > 0
        if compiles.sum() >= _START_UP_STEPS:  # the job keeps recompiling, which must be counted
            return int(is_long[0] or compiles[0])
        info = self.timetable.trace.info
        is_a_later_part = info.kept_steps is not None and self.numbers[0] > 0
        if is_a_later_part or self.numbers[0] > 2 * _START_UP_STEPS:  # it began after the start-up
            return 0
        is_long[0] |= info.is_whole_program and self.start[0] == info.start_ns  # It holds the set-up.
        count = int(np.append(is_long[: len(wall) // 2], False).argmin())
        return count if count <= max(_START_UP_STEPS, len(wall) // 10) else 1  # a start-up does not last long

    def _last_is_incomplete(self) -> bool:
        """Detect the almost empty step after a loop's last `prof.step()`, or after a fetch that finds no batch."""
        starts = np.sort(np.append(self.timetable.ops.start, self.timetable.backward.start), kind="stable")
        ops = starts.searchsorted(self.end) - starts.searchsorted(self.start)
        usual = np.median(ops[:-1])
        return bool(ops[-1] * 4 < usual if usual else self.wall[-1] * 10 < np.median(self.wall[:-1]))

    def rows(self) -> list[Step]:
        account = self.account
        phases = [self.each(account.phases[phase]) for phase in PHASES]
        device_waits = self.each(self.timetable.during(self.timetable.synchronizations))
        waits = self.each(account.phases["python"] & account.states[State.WAITING])
        start = self.start - self.timetable.trace.info.start_ns
        times_us = np.stack([start, self.wall, *phases, self.device_busy, device_waits, waits], axis=1) / 1000
        rows = zip(self.numbers.tolist(), self.kinds, times_us.tolist(), self._usage_rows(), strict=True)
        steps = [Step(number, kind, *times, *usage) for number, kind, times, usage in rows]
        for step, stage, batch_size in zip(steps, self.stages, self.batch_sizes.tolist(), strict=True):
            step.stage = stage
            step.batch_size = batch_size or None
        return steps

    def _usage_rows(self) -> Iterable[tuple[Any, ...]]:
        usage = self.usage
        if not usage.is_known:
            return [()] * len(self)
        columns = (
            usage.between("cpu_ns", self.start, self.end) / 1000,
            self.each(self.account.core_waits) / 1000,
            usage.between("page_faults", self.start, self.end).round().astype(np.int64),
            usage.resident_bytes(self.end).astype(np.int64),
        )
        return zip(*(column.tolist() for column in columns), strict=True)
