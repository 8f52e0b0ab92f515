"""What a job has recorded so far. It comes in pieces, because each save, other profiler or new device ends one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opscope.job import torch_hooks
from opscope.job.settings import Settings
from opscope.recording.last_steps import LastSteps
from opscope.trace.records import STEP_PREFIX
from opscope.trace.selection import between, only
from opscope.trace.status import Status
from opscope.trace.step_labels import split_steps, step_rows, stitched, uncrossed
from opscope.trace.trace import Trace, concatenate

OUR_STEP = "opscope step#"
"""Our step labels have this prefix while recording, because the program's own profiler makes step labels too."""
_SAMPLES = 10_000


def with_our_steps(trace: Trace) -> Trace:
    def renamed(name: str) -> str:
        if name.startswith(STEP_PREFIX):
            return "the program's ProfilerStep"
        return STEP_PREFIX + name.removeprefix(OUR_STEP) if name.startswith(OUR_STEP) else name

    return replace(trace, signatures=[old._replace(name=renamed(old.name)) for old in trace.signatures])


def with_gap(trace: Trace, gap: str) -> Trace:
    return trace.with_info(left_out=(*trace.info.left_out, gap))


def _saying_what_is_missing(trace: Trace) -> Trace:
    steps = step_rows(trace)
    missing = (step for step in range(min(steps, default=0), max(steps, default=0)) if step not in steps)
    if (first := next(missing, None)) is None:
        return trace
    return with_gap(trace, f"The profile leaves out step {first}, which was interrupted.")


def before_step(trace: Trace, step: int) -> Trace:
    """Drop an incomplete last step, unless it is the only one."""
    rows = step_rows(trace)
    if step not in rows or len(rows) == 1:
        return trace
    return between(trace, trace.info.start_ns, trace.spans.start.item(rows[step]))


def last_events(trace: Trace, count: int) -> Trace:
    """Return about the last `count` events. This is quick also for a very large trace."""
    stride = max(len(trace) // _SAMPLES, 1)
    times = np.concatenate(
        [trace.spans.end[::stride], trace.calls.end[::stride], trace.allocations.time[::stride]]
    )
    start_ns = int(np.sort(times)[-max(count // stride, 1) :][0])
    spans = only(trace.spans, trace.spans.end >= start_ns)
    calls = only(trace.calls, trace.calls.end >= start_ns)
    return between(replace(trace, spans=spans, calls=calls), start_ns, trace.info.end_ns + 1)


class Record:
    def __init__(self, settings: Settings, last_steps: LastSteps | None) -> None:
        self._settings = settings
        self._last_steps = last_steps
        self.pieces: list[Trace] = []
        """With `keep_last`, only the pieces that hold a part of the current step."""
        self.gaps: list[str] = []
        self._missed_ends: dict[int, Sequence[int]] = {}
        self._rank: tuple[int, int] | None = None
        self.status: Status | None = None

    @property
    def size(self) -> int:
        """The number of events that count towards `max_events`."""
        return 0 if self._last_steps else sum(map(len, self.pieces))

    def add(self, trace: Trace) -> None:
        self.pieces.append(trace)

    def note_step(self) -> None:
        if self._last_steps and self._last_steps.has_whole_step:
            self.pieces = []

    def note_missed_ends(self, step: int, times: Sequence[int]) -> None:
        if times and not self._last_steps:  # `keep_last` leaves such a step out.
            self._missed_ends[step] = times

    def note_gap(self, gap: str) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def note_rank(self) -> None:
        """Remember the rank now, because the process group is often destroyed before the program ends."""
        self._rank = torch_hooks.rank_and_world_size() or self._rank

    def whole(self) -> Trace | None:
        if self._last_steps and self._last_steps.has_whole_step:
            return self.described(_saying_what_is_missing(self._last_steps.whole()))
        if len(self.pieces) > 1:
            self.pieces = [concatenate(self.pieces)]
        return self.described(self.pieces[0]) if self.pieces else None

    def unfinished_step(self, step: int) -> Trace | None:
        """With `keep_last`, return what followed the last complete step."""
        if not (self._last_steps and self._last_steps.has_whole_step and self.pieces):
            return None
        trace = stitched(concatenate(self.pieces))
        if (row := step_rows(trace).get(step)) is not None:
            trace = between(trace, trace.spans.start.item(row), trace.info.end_ns + 1)
        return self.described(trace)

    def own_rank(self, told: tuple[int | None, int | None]) -> tuple[int | None, int | None]:
        """Return this process's rank and world size. `told` is what the environment says."""
        settings = self._settings
        if not settings.is_root and (settings.root_has_rank or torch_hooks.is_data_worker()):
            return None, None  # The rank belongs to the parent process.
        return self._rank or told

    def described(self, trace: Trace) -> Trace:
        settings = self._settings
        rank, world_size = self.own_rank((trace.info.rank, trace.info.world_size))
        if settings.counts_steps:
            trace = split_steps(stitched(trace), self._missed_ends)
        return uncrossed(trace).with_info(
            status=self.status,
            rank=rank,
            world_size=world_size,
            left_out=(*trace.info.left_out, *self.gaps),
            is_data_worker=torch_hooks.is_data_worker(),
            is_whole_program=not (settings.steps or settings.seconds or settings.keep_last),
        )
