"""What a profile knows about Python's stacks: its lines if it has them, or else its traced calls."""

import re
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.functions import Functions
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.timetable import Timetable
from opscope.trace.records import MODULE_PREFIX
from opscope.trace.tables import NONE, Array, Samples

_BLOCKING_CALL = re.compile(
    r"<built-in (?:function|method) (?:sleep|acquire|select|poll|wait|waitpid|fsync|input|_?accept|recv\w*|connect"
    r"|get of _queue)\b|(?:.*/)?(?:threading|selectors)\.py\(\d+\): (?:wait|select)$"
)
_LONGEST_SILENCE_NS = 20_000_000
"""Python code that computes makes a call more often than this."""
_INNER_WORKINGS = re.compile(
    r"(?:.*/)?torch/(?:nn/|optim/|_ops\.py|_utils\.py|_dynamo/|autograd/(?:profiler|grad_mode))"
)


class Glimpses(NamedTuple):
    """Where one thread was, at times in rising order."""

    time: Array
    frame: Array
    is_blocked: Array


class Stacks:
    def __init__(self, timetable: Timetable) -> None:
        self._timetable = timetable
        self._trace = trace = timetable.trace
        self.are_sampled = bool(trace.lines)
        self.are_known = bool(trace.lines or trace.frames)
        self.functions = Functions.of_lines(trace) if self.are_sampled else Functions.of_calls(trace)

    @cached_property
    def of_spans(self) -> Array:
        """The frame of each span. A backward op has the frame of its forward op."""
        spans = self._trace.spans
        own = spans.line if self.are_sampled else spans.frame
        if not self.are_known or not len(self._timetable.backward):
            return own
        forward = self._trace.tree.forward_op
        return np.where(forward != NONE, own.take(forward), own)

    def of_work(self, work: Array) -> Array:
        """Return the frame of the op that launched each kernel or copy, or NONE."""
        return np.append(self.of_spans, [NONE])[self._trace.tree.origin[work]] if len(work) else work

    def _sample_rows(self, thread: int | str) -> Array:
        samples = self._trace.samples
        rows = np.flatnonzero(samples.thread == thread) if isinstance(thread, int) else np.empty(0, np.intp)
        return rows[np.argsort(samples.time[rows], kind="stable")]

    def of_thread(self, thread: int | str, track: int) -> Glimpses:
        """Return the glimpses of the thread with this system id. `track` is NONE if it ran no op."""
        if self.are_sampled:
            samples = self._trace.samples.take(self._sample_rows(thread))
            if len(samples) and samples.time[0] > self._trace.samples.time[0] + _LONGEST_SILENCE_NS:
                samples = Samples({"time": [self._trace.info.start_ns]}).followed_by(
                    samples
                )  # It began later.
            return Glimpses(samples.time, samples.line, ~samples.is_running)
        timetable = self._timetable
        calls = timetable.calls if track == timetable.main_track else timetable.calls_on(track)
        frame = self._stand_ins[calls.label]
        changes = np.flatnonzero(np.diff(frame, prepend=np.int32(NONE)))
        frame = frame.take(changes)
        times = calls.times.take(changes)
        is_blocked = np.append(self._blocks, False).take(frame)
        if track != timetable.main_track:  # A sleep that began before the recording has no call in it.
            is_blocked |= np.diff(times, append=self._trace.info.end_ns) > _LONGEST_SILENCE_NS
            is_blocked &= np.append(self._blocks | ~self._is_built_in, False).take(frame)
        return Glimpses(times, frame, is_blocked)

    @cached_property
    def _is_built_in(self) -> Array:
        return self.functions.marked(lambda name: name.startswith("<built-in"))

    @cached_property
    def _blocks(self) -> Array:
        return self.functions.marked(lambda name: bool(_BLOCKING_CALL.match(name)))

    @cached_property
    def _stand_ins(self) -> Array:
        """The frame that stands for each frame. The many calls inside a layer or an optimizer count as one."""
        functions = self.functions
        is_inner = functions.marked(
            lambda name: name.startswith(MODULE_PREFIX) or bool(_INNER_WORKINGS.match(name))
        )
        is_built_in = functions.marked(
            lambda name: name.startswith("<built-in") and "run_backward" not in name
        )
        has_inner_caller = np.append(is_inner, False)[functions.callers]
        is_merged = (is_inner | (is_built_in & ~self._blocks)) & has_inner_caller
        return functions.nearest(~is_merged).astype(np.int32)

    def core_waits(self, thread: int | str) -> Intervals:
        """Return when a thread had no core. Only the length of each wait is known, so it ends at the next sample."""
        samples = self._trace.samples.take(self._sample_rows(thread))
        waits = np.flatnonzero(samples.core_wait_ns)
        end = samples.time[waits]
        # A wait can be longer than the time between two samples. It then pushes the earlier waits back.
        waited = np.cumsum(samples.core_wait_ns[waits])
        end = np.minimum.accumulate((end - waited)[::-1])[::-1] + waited
        return Intervals.covering(end - samples.core_wait_ns[waits], end)

    def sampled_threads(self, are_workers: bool) -> list[int]:
        samples = self._trace.samples
        is_wanted = (samples.is_worker == are_workers) & (samples.line != NONE)
        threads: list[int] = np.unique(samples.thread[is_wanted]).tolist()
        return threads
