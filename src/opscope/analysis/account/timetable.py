"""Works out when a program did what. Steps, device times and findings are all computed from these intervals."""

from functools import cached_property, reduce
from operator import or_

import numpy as np

from opscope.analysis.account.intervals import Intervals, Occupancy
from opscope.analysis.account.vocabulary import DEVICE_WORK, Meaning, meaning_of
from opscope.analysis.ancestors import enclosing_span
from opscope.trace.contents import STOPPED_FOR_MEMORY
from opscope.trace.device_records import impossible_work, lost_launches
from opscope.trace.nesting import nearest_marked
from opscope.trace.selection import caused_at
from opscope.trace.short_threads import with_short_threads_joined
from opscope.trace.tables import NONE, Array, blocks, look_up, rows_where
from opscope.trace.trace import Trace

_LONGEST_LAUNCH_DELAY_NS = 1_000_000
_ROWS_AT_ONCE = 1 << 16
_WAITING_MODULES = ("torch/distributed/", "torch/nn/parallel/")
_WAITING_CALLS = (*_WAITING_MODULES, "<built-in method run_backward", "<built-in method wait")


class Timetable:
    """Answers when one trace was in ops, in the backward pass, waiting and so on. A row is the number of a span."""

    def __init__(self, trace: Trace) -> None:
        trace = self.trace = with_short_threads_joined(trace)
        self.spans = trace.spans
        self._meanings = [meaning_of(signature) for signature in trace.signatures]
        self.meaning = trace.per_signature(self._meanings, np.int8)
        self.other_devices_busy = Intervals.of([])
        if not set(DEVICE_WORK).isdisjoint(self._meanings):
            self.meaning[impossible_work(trace)] = Meaning.OTHER

    def of_device(self, device: str) -> "Timetable":
        """Return a timetable of the host and one device."""
        if len(self.devices) == 1:
            return self
        others = np.setdiff1d(self.device_work, self.devices[device])
        timetable = Timetable(self.trace)
        timetable.meaning[others] = Meaning.OTHER
        timetable.other_devices_busy = self.during(others)
        return timetable

    def means(self, *meanings: Meaning) -> Array:
        return np.asarray(reduce(or_, (self.meaning == np.int8(meaning) for meaning in meanings)))

    def rows(self, *meanings: Meaning) -> Array:
        is_present = not set(meanings).isdisjoint(self._meanings)
        return np.flatnonzero(self.means(*meanings)) if is_present else np.empty(0, np.intp)

    def during(self, rows: Array) -> Intervals:
        parts = (rows[block] for block in blocks(len(rows), _ROWS_AT_ONCE))
        spans = self.spans
        return Intervals.union([Intervals.covering(spans.start[part], spans.end[part]) for part in parts])

    def time_in(self, *meanings: Meaning) -> Intervals:
        return self.during(self.rows(*meanings))

    @cached_property
    def _positions(self) -> dict[str, int]:
        names = dict.fromkeys(signature.key for signature in self.trace.signatures)
        return {name: position for position, name in enumerate(names)}

    @cached_property
    def names(self) -> list[str]:
        return list(self._positions)

    @cached_property
    def name(self) -> Array:
        """The position of each span's name in `names`."""
        return self.trace.per_signature((self._positions[op.key] for op in self.trace.signatures), np.int32)

    @cached_property
    def whole(self) -> Intervals:
        """The time that was recorded. After an early stop, the ops that are missing would look like Python."""
        info = self.trace.info
        whole = Intervals.of(info.windows or [(info.start_ns, info.end_ns)])
        if len(self.spans) and (info.truncated or STOPPED_FOR_MEMORY in info.left_out):
            last_start = max(self.spans.start.max(), self.trace.calls.start.max(initial=0))
            return whole - Intervals.of([(last_start + 1, info.end_ns)])
        return whole

    def windows_in(self, phase: str) -> Intervals:
        """Return the runs of a label that lay inside a phase, before the profile was cut to that label."""
        info = self.trace.info
        phases = zip(info.windows, info.window_phases, strict=False)
        return Intervals.of(window for window, around in phases if around == phase)

    # Threads.

    @cached_property
    def label_tracks(self) -> list[int]:
        """After a cut to a label, the threads that ran the label. The one that spent most time in it is first."""
        if not (windows := self.trace.info.windows):
            return []
        spans = self.spans
        rows = np.flatnonzero(np.isin(spans.start, np.array(windows)[:, 0]) & self.trace.tree.is_torch_range)
        times = np.bincount(spans.track[rows], spans.end[rows] - spans.start[rows])
        return sorted(set(spans.track[rows].tolist()), key=lambda track: -times[track])

    @cached_property
    def main_track(self) -> int:
        """The thread that takes the steps, or else the thread with the most ops outside backward passes.

        A part of a profile may have no steps. It then has the main thread of the whole, or the thread of its label.
        """
        track = self.spans.track
        for meaning in (Meaning.STEP, Meaning.OPTIMIZER_STEP):
            if len(rows := self.rows(meaning)):
                return int(np.bincount(track[rows]).argmax())
        if self.trace.info.main_track is not None:
            return self.trace.info.main_track
        if self.label_tracks:
            return self.label_tracks[0]
        is_own_work = self.means(Meaning.OP, Meaning.LABEL, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL)
        if (tracks := track[is_own_work & ~self.backward.holds(self.spans.start)]).size:
            return int(np.bincount(tracks).argmax())
        return int(np.bincount(self.trace.calls.track, minlength=1).argmax())

    @cached_property
    def _is_on_working_thread(self) -> Array:
        """Whether each span is on a thread that runs the model. Threads that pin memory or drive collectives do not."""
        is_working = np.zeros(len(self.trace.tracks) + 1, bool)
        is_working[self.spans.track[self.spans.sequence >= 0]] = True
        is_working[self.spans.track[self.rows(Meaning.BACKWARD)]] = True
        is_working[self.main_track] = True
        return np.asarray(is_working[self.spans.track])

    @cached_property
    def autograd_tracks(self) -> list[int]:
        """The threads that only run backward passes for other threads, as autograd does for each device."""
        track = self.spans.track
        tracks = set(np.flatnonzero(np.bincount(track[self.rows(Meaning.BACKWARD)])).tolist()) - {
            self.main_track
        }
        if tracks:
            tracks -= set(np.unique(track[(self.spans.sequence >= 0) & ~self.is_backward]).tolist())
        return sorted(tracks)

    def _working(self, *meanings: Meaning) -> Intervals:
        rows = self.rows(*meanings)
        return self.during(rows[self._is_on_working_thread[rows]])

    @cached_property
    def outermost_op(self) -> Array:
        """The outermost op around each span, or the span itself if there is none. The last element is for NONE."""
        is_op = self.means(Meaning.OP, Meaning.COLLECTIVE_CALL)
        is_outermost = is_op & (enclosing_span(self.trace, is_op) == NONE)
        op = nearest_marked(self.spans.parent, is_outermost)
        return np.append(np.where(op == NONE, np.arange(len(op)), op), [NONE])

    @cached_property
    def outermost_work(self) -> tuple[Array, Array]:
        """Whether each span is an outermost op that runs no Python, and the outermost span around it that may.

        The second kind is a backward node or an autograd Function. Such a span holds itself.
        """
        calls = (Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE, Meaning.GRAPH)
        signatures = zip(self.trace.signatures, self._meanings, strict=True)
        is_plain = self.trace.per_signature(
            meaning in calls or (meaning is Meaning.OP and "::" in op.name) for op, meaning in signatures
        )
        is_holder = self.means(Meaning.OP, Meaning.BACKWARD) & ~is_plain
        is_outermost = enclosing_span(self.trace, is_plain) == NONE
        is_holder &= is_outermost & (enclosing_span(self.trace, is_holder) == NONE)
        return is_plain & is_outermost, nearest_marked(self.spans.parent, is_holder)

    @cached_property
    def is_backward(self) -> Array:
        """Whether each span is a node of a backward pass, or inside one."""
        return np.append(self.means(Meaning.BACKWARD), False).take(self.outermost_work[1])

    def named(self, *names: str) -> Array:
        """Return the rows of the spans that have one of the names."""
        is_wanted = np.zeros(len(self.names), bool)
        is_wanted[[self._positions[name] for name in names if name in self._positions]] = True
        return np.flatnonzero(is_wanted.take(self.name)) if is_wanted.any() else np.empty(0, np.intp)

    def occupancy(self, *meanings: Meaning, track: int | None = None) -> Occupancy:
        return self.occupancy_of(self.rows(*meanings), track)

    def occupancy_of(self, rows: Array, track: int | None = None) -> Occupancy:
        """Return which of the spans is innermost at each moment, by name, on one thread (by default the main one)."""
        spans = self.spans
        track = self.main_track if track is None else track
        rows = rows[(spans.track[rows] == track) & ~spans.is_async[rows]]
        is_chosen = np.zeros(len(spans), bool)
        is_chosen[rows] = True
        outer_name = look_up(self.name, enclosing_span(self.trace, is_chosen)[rows])
        return Occupancy(spans.start[rows], spans.end[rows], self.name[rows], outer_name)

    @cached_property
    def calls(self) -> Occupancy:
        """The innermost Python frame of the main thread at each moment."""
        return self.calls_on(self.main_track)

    def calls_on(self, track: int) -> Occupancy:
        calls = self.trace.calls
        rows = rows_where(calls.track == track)
        outer = look_up(calls.frame, calls.parent[rows])
        return Occupancy(calls.start[rows], calls.end[rows], calls.frame[rows], outer)

    # The host.

    @cached_property
    def ops(self) -> Intervals:
        return self._working(Meaning.OP, Meaning.GRAPH)

    @cached_property
    def in_torch(self) -> Intervals:
        return self.ops | self._working(Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE)

    @cached_property
    def outside_python(self) -> Intervals:
        """The time in ops and backward nodes, except those that have Python calls inside, such as a hook."""
        rows = self.rows(
            Meaning.OP, Meaning.BACKWARD, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE
        )
        rows = rows[self._is_on_working_thread[rows]]
        has_python = self.calls.changes_between(self.spans.start[rows], self.spans.end[rows])
        is_elsewhere = self.spans.track[rows] != self.main_track
        return self.during(rows[~has_python | is_elsewhere]) | self._working(Meaning.GRAPH) | self.waiting

    @cached_property
    def backward(self) -> Intervals:
        return self.time_in(Meaning.BACKWARD)

    @cached_property
    def data(self) -> Intervals:
        return self._working(Meaning.DATA)

    @cached_property
    def waiting_for_workers(self) -> Intervals:
        """The part of `data` in which the DataLoader has worker processes."""
        return self.during(
            self.named(*(name for name in self.names if "_MultiProcessingDataLoaderIter" in name))
        )

    @cached_property
    def compiling(self) -> Intervals:
        recorded = ((record.start_ns, record.end_ns) for record in self.trace.info.context.compilations)
        return self.time_in(Meaning.COMPILE) | Intervals.of(recorded)

    @cached_property
    def gc_pauses(self) -> Intervals:
        """The time in Python's garbage collector, except during torch.compile."""
        return Intervals.of(self.trace.info.context.pauses) - self.compiling

    @cached_property
    def optimizer(self) -> Intervals:
        """The time in `zero_grad` and `step`. A step starts after its closure, which Lightning and LBFGS pass."""
        steps = self._working(Meaning.OPTIMIZER_STEP)
        last_backward = self.backward.end.searchsorted(steps.end, "right") - 1
        closure_end = np.append(self.backward.end, [0])[last_backward]
        without_closure = Intervals.covering(np.maximum(steps.start, closure_end), steps.end)
        return without_closure | self._working(Meaning.ZERO_GRAD)

    @cached_property
    def waiting(self) -> Intervals:
        """The time in which a collective is in progress and the program computes nothing."""
        waiting = self.time_in(Meaning.COLLECTIVE)
        if len(waiting):
            is_aten = self.trace.per_signature(op.name.startswith("aten::") for op in self.trace.signatures)
            computing = self.during(np.flatnonzero(is_aten & self._is_on_working_thread))
            waiting -= computing | self._working(Meaning.GRAPH)
        if len(waiting) and len(self.calls.times):
            can_wait = [False] * (len(self.trace.frames) + 1)
            for frame, (name, caller, _) in enumerate(self.trace.frames):
                is_built_in = name.startswith("<built-in")
                can_wait[frame] = name.startswith(_WAITING_CALLS) or (is_built_in and can_wait[caller])
            waiting &= self.calls.where(np.array(can_wait)) | self._working(Meaning.COLLECTIVE_CALL)
        return waiting | (self.during(self.synchronizations) & self.exposed_communication)

    @cached_property
    def waiting_for_peers(self) -> Intervals:
        """The time of the phase "communication"."""
        return (self.waiting & self.whole) - self.compiling - self.data

    # Devices.

    @cached_property
    def device_work(self) -> Array:
        return self.rows(*DEVICE_WORK)

    @cached_property
    def devices(self) -> dict[str, Array]:
        """The work of each device, by a name such as "cuda:0"."""
        trace = self.trace
        tracks = self.spans.track[self.device_work]
        streams: dict[str, list[int]] = {}
        for track in np.unique(tracks).tolist():
            streams.setdefault(f"{trace.info.device or 'device'}:{trace.tracks[track].pid}", []).append(track)
        names = sorted(streams, key=lambda name: (len(name), name))  # cuda:10 comes after cuda:9
        return {name: self.device_work[np.isin(tracks, streams[name])] for name in names}

    @cached_property
    def caused_at(self) -> Array:
        return caused_at(self.trace)

    @cached_property
    def busy(self) -> Intervals:
        """The time in which at least one device works."""
        return self.during(self.device_work)

    @cached_property
    def exposed_communication(self) -> Intervals:
        collectives = self.time_in(Meaning.COLLECTIVE_KERNEL)
        return collectives - self.time_in(Meaning.KERNEL) if len(collectives) else collectives

    @cached_property
    def synchronizations(self) -> Array:
        """The runtime calls that block the host until the device is done, including copies to pageable memory."""
        rows = self.rows(Meaning.TRANSFER)
        if len(rows):
            blocks = ["DtoH" in copy.name and "Pageable" in copy.name for copy in self.trace.signatures]
            rows = self.trace.tree.launch[rows[np.array(blocks)[self.spans.signature[rows]]]]
        return np.union1d(self.rows(Meaning.SYNCHRONIZE), rows[rows != NONE])

    # What the device did that the trace lacks.

    @cached_property
    def behind_earlier_work(self) -> Intervals:
        """When a stream's first work waits long on an idle device. Work from before the recording is ahead of it."""
        spans = self.spans
        work = self.device_work[np.argsort(spans.start[self.device_work], kind="stable")]
        first = work[np.unique(spans.track[work], return_index=True)[1]]
        launch = self.trace.tree.launch[first]
        # A blocking copy is on its stream from the start of its call.
        launched = np.where(np.isin(launch, self.synchronizations), spans.start[launch], spans.end[launch])
        waits = Intervals.covering(launched[launch != NONE], spans.start[first[launch != NONE]])
        return (waits - self.busy - self.other_devices_busy).longer_than(_LONGEST_LAUNCH_DELAY_NS)

    @cached_property
    def unrecorded_work(self) -> Intervals:
        """The time in which the device may be running work that the trace lacks."""
        spans = self.spans
        work = self.device_work[np.argsort(self.caused_at[self.device_work], kind="stable")]
        set_aside = self.trace.tree.launch[impossible_work(self.trace)]
        launched = spans.start[np.append(lost_launches(self.trace), set_aside)]
        next_work = self.caused_at[work].searchsorted(launched, "right")
        until = np.append(spans.start[work], [self.trace.info.end_ns])[next_work]
        # A wait for the device would end soon after its last work, unless there is more work.
        waits = self.rows(Meaning.SYNCHRONIZE)
        waits = waits[~np.isin(waits, self.trace.tree.launch[work])]
        pending = (
            Intervals.covering(self.caused_at[work], spans.end[work]) | self.busy | self.other_devices_busy
        )
        unexplained = (self.during(waits) - pending).longer_than(_LONGEST_LAUNCH_DELAY_NS)
        return Intervals.covering(launched, until) | self.behind_earlier_work | unexplained
