"""The account of a thread: each moment has one phase, one line and one state, so the parts add up to the wall time."""

from collections import Counter
from functools import cached_property

import numpy as np

from opscope.analysis.account.intervals import Intervals, share_out
from opscope.analysis.account.segments import LONG_GAP_NS, State, segments_of
from opscope.analysis.account.stacks import Stacks
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.tables import NONE, Array, look_up

PHASES = ("data", "forward", "backward", "optimizer", "communication", "compile", "python")
LOADER_FILE = "torch/utils/data/dataloader.py("
_DISPATCH_NS = 100_000
"""A shorter time between two ops is mostly the cost of calling them."""


class Account:
    """Answers where one thread spent any set of moments. The main thread's includes autograd's own threads."""

    def __init__(self, timetable: Timetable, stacks: Stacks, thread: int | str, tracks: list[int]) -> None:
        """`thread` is the system's id of the thread, and `tracks` has its ops."""
        self.timetable = timetable
        self.stacks = stacks
        self.functions = stacks.functions
        self.thread = thread
        self.is_main = timetable.main_track in tracks
        self.glimpses = stacks.of_thread(thread, tracks[0] if tracks else NONE)
        self.segments = segments_of(timetable, stacks, tracks, self.glimpses)

    @classmethod
    def of_main_thread(cls, timetable: Timetable) -> "Account":
        trace = timetable.trace
        stacks = Stacks(timetable)
        thread = trace.tracks[timetable.main_track].tid if trace.tracks else NONE
        is_known = len(trace.spans) > 0 or trace.info.main_track is not None
        if not is_known and (sampled := stacks.sampled_threads(are_workers=False)):
            thread = sampled[0]
        return cls(timetable, stacks, thread, [timetable.main_track, *timetable.autograd_tracks])

    @cached_property
    def other_threads(self) -> list["Account"]:
        timetable = self.timetable
        trace = timetable.trace
        tracks: dict[int | str, list[int]] = {
            thread: [] for thread in self.stacks.sampled_threads(are_workers=False)
        }
        with_ops = np.flatnonzero(np.bincount(trace.spans.track[timetable.rows(Meaning.OP)]))
        for track in sorted({*with_ops.tolist(), *np.unique(trace.calls.track).tolist()}):
            tracks.setdefault(trace.tracks[track].tid, []).append(track)
        taken = {self.thread, *(trace.tracks[track].tid for track in timetable.autograd_tracks)}
        return [
            Account(timetable, self.stacks, thread, own)
            for thread, own in tracks.items()
            if thread not in taken
        ]

    def frames_at(self, times: Array) -> Array:
        """Return the frame that the thread is at, at each time, or NONE."""
        return look_up(self.segments.frame, self.segments.edges.searchsorted(times, "right") - 1)

    # Sets of moments.

    def when(self, is_chosen: Array) -> Intervals:
        """Return the time of the chosen segments."""
        changes = self.segments.edges[np.flatnonzero(np.diff(is_chosen, prepend=False, append=False))]
        return Intervals(changes[::2], changes[1::2])

    def at_frames(self, is_chosen: Array) -> Intervals:
        """Return the time at the chosen frames. `is_chosen` has a last element for NONE."""
        return self.when(is_chosen.take(self.segments.frame))

    @cached_property
    def core_waits(self) -> Intervals:
        return self.stacks.core_waits(self.thread) & self.timetable.whole

    @cached_property
    def importing(self) -> Intervals:
        return self.at_frames(self.functions.is_importing)

    @cached_property
    def _unseen_python(self) -> Intervals:
        """Without stacks, long gaps between ops are Python only if the thread's CPU time leaves no other choice."""
        gaps = self.when(self.segments.state == State.NOT_RECORDED) - self._known_waits
        computing = []
        for start, end, thread, cpu_ns, _ in (
            () if self.stacks.are_known else self.timetable.trace.info.context.totals
        ):
            gaps_ns = (gaps & Intervals.of([(start, end)])).total
            if thread == self.thread and cpu_ns is not None and 2 * (end - start - cpu_ns) < gaps_ns:
                computing.append((start, end))
        return gaps & Intervals.of(computing)

    @cached_property
    def _known_waits(self) -> Intervals:
        """The waits for another rank, a device or a worker, which the ops and labels show by themselves."""
        timetable = self.timetable
        if not self.is_main:
            return Intervals.of([])
        for_workers = timetable.waiting_for_workers & self.when(self.segments.state == State.NOT_RECORDED)
        return timetable.waiting | timetable.during(timetable.synchronizations) | for_workers

    @cached_property
    def states(self) -> dict[State, Intervals]:
        timetable = self.timetable
        state = self.segments.state
        claims = [
            (State.NOT_RECORDED, Intervals.of(timetable.trace.info.context.own_pauses)),
            (State.WAITING, self.core_waits | self._known_waits | self.when(state == State.WAITING)),
            (State.OP, self.when(state == State.OP)),
            (State.PYTHON, self.when(state == State.PYTHON) | self._unseen_python),
        ]
        if self.is_main:
            claims.append((State.PYTHON, timetable.compiling | timetable.gc_pauses))
        states, rest = share_out(timetable.whole, claims)
        states[State.NOT_RECORDED] |= rest
        return states

    @cached_property
    def phases(self) -> dict[str, Intervals]:
        """The main thread's time in each phase. A moment belongs to the first phase below that applies."""
        timetable = self.timetable
        claims = {
            "compile": timetable.compiling,
            "data": timetable.data | self.at_frames(self.functions.inside(LOADER_FILE) != NONE),
            "communication": timetable.waiting,
            "optimizer": timetable.optimizer,
            "backward": timetable.backward | self.when(self.segments.is_engine),
            "forward": timetable.in_torch,
        }
        claims = {phase: time | timetable.windows_in(phase) for phase, time in claims.items()}
        claimed, rest = share_out(timetable.whole, claims.items())
        return {phase: claimed.get(phase, rest) for phase in PHASES}

    @cached_property
    def long_gaps(self) -> Intervals:
        """The long stretches between ops that belong to no phase, whatever their state."""
        return (self.phases["python"] - self.timetable.gc_pauses).longer_than(LONG_GAP_NS)

    @cached_property
    def users_python(self) -> Intervals:
        """The time between ops in the user's own code, also inside hooks and optimizers."""
        timetable = self.timetable
        between_ops = self.when(self.segments.row == NONE)
        if self.stacks.are_sampled:
            between_ops = between_ops.longer_than(_DISPATCH_NS)
        other_work = self.phases["data"] | timetable.compiling | timetable.gc_pauses | timetable.waiting
        return (self.at_frames(self.functions.is_users_doing) & between_ops) - other_work

    # Sums.

    def overlaps(self, moments: Intervals) -> tuple[Array, Array]:
        """Split `moments` at the edges of the segments. Return each part's segment, and its length."""
        edges = self.segments.edges
        segment, start, end = moments.overlaps_with(edges[:-1], edges[1:])
        return segment, end - start

    def lengths(self, moments: Intervals) -> Array:
        """Return how many nanoseconds of `moments` lie in each segment."""
        return np.bincount(*self.overlaps(moments), len(self.segments.frame)).astype(np.int64)

    def by_frame(self, moments: Intervals) -> Array:
        """Return the time at each frame, with a last element for NONE."""
        segment, lengths = self.overlaps(moments)
        return np.roll(np.bincount(self.segments.frame[segment] + 1, lengths, len(self.functions.names)), -1)

    def by_line(self, moments: Intervals) -> Counter[str]:
        return self.functions.by_name(self.functions.place, self.by_frame(moments))

    def top_line(self, moments: Intervals) -> str | None:
        return self.functions.largest(self.functions.place, self.by_frame(moments))

    @cached_property
    def op(self) -> Array:
        """The position in `timetable.names` of each segment's op, or NONE."""
        return look_up(self.timetable.name, self.segments.row)

    def top_op(self, moments: Intervals) -> str | None:
        times = np.bincount(self.op + 1, self.lengths(moments), 2)[1:]
        return self.timetable.names[times.argmax()] if times.any() else None
