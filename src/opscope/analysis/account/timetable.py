"""When a program did what: the sets of moments that steps, devices and findings are worked out from."""

from functools import cached_property

import numpy as np

from opscope.analysis.account.intervals import Intervals, Occupancy
from opscope.analysis.account.vocabulary import DEVICE_WORK, Meaning, meaning_of
from opscope.trace.nesting import nearest_marked
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

PHASES = ("data", "forward", "backward", "optimizer", "communication", "compile", "python")
_WAITING_CALLS = (
    "torch/distributed/",
    "torch/nn/parallel/",
    "<built-in method run_backward",
    "<built-in method wait",
)


class Timetable:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.spans = trace, trace.spans
        self._meanings = [meaning_of(one) for one in trace.signatures]
        self.meaning = trace.per_signature(self._meanings, np.int8)

    def means(self, *meanings: Meaning) -> Array:
        found: Array = np.isin(np.arange(len(Meaning) + 1), meanings)[self.meaning]
        return found

    def rows(self, *meanings: Meaning) -> Array:
        is_present = not set(meanings).isdisjoint(self._meanings)
        return np.flatnonzero(self.means(*meanings)) if is_present else np.empty(0, np.intp)

    def during(self, rows: Array) -> Intervals:
        return Intervals.covering(self.spans.start[rows], self.spans.end[rows])

    @cached_property
    def _names(self) -> tuple[list[str], Array]:
        names = Numbering[str]()
        numbers = self.trace.per_signature((names[one.key] for one in self.trace.signatures), np.int32)
        return list(names), numbers

    @property
    def names(self) -> list[str]:
        return self._names[0]

    @property
    def name(self) -> Array:
        """Each span's position in `names`."""
        return self._names[1]

    def name_of(self, row: int) -> str:
        return self.names[int(self.name[row])]

    @cached_property
    def whole(self) -> Intervals:
        info = self.trace.info
        return Intervals.of(info.windows or [(info.start_ns, info.end_ns)])

    # Threads.

    @cached_property
    def main_track(self) -> int:
        """The thread that takes the steps, or else the one with most ops outside backward passes."""
        track = self.spans.track
        for meaning in (Meaning.STEP, Meaning.OPTIMIZER_STEP):
            if len(rows := self.rows(meaning)):
                return int(np.bincount(track[rows]).argmax())
        is_own_work = self.means(Meaning.OP, Meaning.LABEL, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL)
        if (tracks := track[is_own_work & ~self.backward.holds(self.spans.start)]).size:
            return int(np.bincount(tracks).argmax())
        return int(np.bincount(self.trace.calls.track, minlength=1).argmax())

    @cached_property
    def _is_on_working_thread(self) -> Array:
        """Not on one that pins memory or drives a collective."""
        is_working = np.zeros(len(self.trace.tracks) + 1, bool)
        is_working[self.spans.track[self.spans.sequence >= 0]] = True
        is_working[self.main_track] = True
        found: Array = is_working[self.spans.track]
        return found

    def _working(self, *meanings: Meaning) -> Intervals:
        rows = self.rows(*meanings)
        return self.during(rows[self._is_on_working_thread[rows]])

    @cached_property
    def outermost_op(self) -> Array:
        """For each span, the outermost op that it is in, or itself. With one more element, for no span."""
        is_op = self.means(Meaning.OP, Meaning.COLLECTIVE_CALL)
        is_outermost = is_op & (
            np.append(nearest_marked(self.spans.parent, is_op), NONE)[self.spans.parent] == NONE
        )
        found = nearest_marked(self.spans.parent, is_outermost)
        return np.append(np.where(found == NONE, np.arange(len(found)), found), NONE)

    def occupancy(self, *meanings: Meaning, track: int | None = None) -> Occupancy:
        return self.occupancy_of(self.rows(*meanings), track)

    def occupancy_of(self, rows: Array, track: int | None = None) -> Occupancy:
        """The names of those of the ranges that are on one thread, by default the main one."""
        spans, is_chosen = self.spans, np.zeros(len(self.spans), bool)
        rows = rows[
            (spans.track[rows] == (self.main_track if track is None else track)) & ~spans.is_async[rows]
        ]
        is_chosen[rows] = True
        outer = np.append(nearest_marked(spans.parent, is_chosen), NONE)[spans.parent[rows]]
        return Occupancy(
            spans.start[rows], spans.end[rows], self.name[rows], np.append(self.name, NONE)[outer]
        )

    @cached_property
    def calls(self) -> Occupancy:
        """The main thread's frames."""
        calls = self.trace.calls
        rows = np.flatnonzero(calls.track == self.main_track)
        outer = np.append(calls.frame, NONE)[calls.parent[rows]]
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
        """In ops and backward nodes, but for those with Python calls inside, such as a hook's."""
        rows = self.rows(
            Meaning.OP, Meaning.BACKWARD, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE
        )
        rows, changes = rows[self._is_on_working_thread[rows]], self.calls.times
        has_python = changes.searchsorted(self.spans.end[rows]) > changes.searchsorted(
            self.spans.start[rows], "right"
        )
        is_elsewhere = self.spans.track[rows] != self.main_track
        return self.during(rows[~has_python | is_elsewhere]) | self._working(Meaning.GRAPH) | self.waiting

    @cached_property
    def backward(self) -> Intervals:
        return self.during(self.rows(Meaning.BACKWARD))

    @cached_property
    def data(self) -> Intervals:
        return self._working(Meaning.DATA)

    @cached_property
    def compiling(self) -> Intervals:
        recorded = Intervals.of((one.start_ns, one.end_ns) for one in self.trace.info.context.compilations)
        return self.during(self.rows(Meaning.COMPILE)) | recorded

    @cached_property
    def collecting(self) -> Intervals:
        """Garbage, outside compilations."""
        return Intervals.of(self.trace.info.context.pauses) - self.compiling

    @cached_property
    def optimizer(self) -> Intervals:
        """Without the closure that Lightning and LBFGS run in a step: all up to the end of its last backward."""
        steps = self._working(Meaning.OPTIMIZER_STEP)
        last_backward = np.append(self.backward.end, 0)[
            self.backward.end.searchsorted(steps.end, "right") - 1
        ]
        own = Intervals.covering(np.maximum(steps.start, last_backward), steps.end)
        return own | self._working(Meaning.ZERO_GRAD)

    @cached_property
    def host_collectives(self) -> Intervals:
        return self.during(self.rows(Meaning.COLLECTIVE))

    @cached_property
    def waiting(self) -> Intervals:
        """For communication: an operation is under way, and the program computes nothing."""
        found = self.host_collectives
        if len(found):
            is_aten = self.trace.per_signature(one.name.startswith("aten::") for one in self.trace.signatures)
            found -= self.during(np.flatnonzero(is_aten & self._is_on_working_thread)) | self._working(
                Meaning.GRAPH
            )
        if len(found) and len(self.calls.times):
            can_wait = [False] * (len(self.trace.frames) + 1)
            for at, (name, caller, _) in enumerate(self.trace.frames):
                can_wait[at] = name.startswith(_WAITING_CALLS) or (
                    name.startswith("<built-in") and can_wait[caller]
                )
            found &= self.calls.where(np.array(can_wait)) | self._working(Meaning.COLLECTIVE_CALL)
        return found | (self.during(self.synchronizations) & self.exposed_communication)

    @cached_property
    def phases(self) -> dict[str, Intervals]:
        """Each moment is in exactly one. Where two apply, the earlier in this list has it."""
        claims = {
            "compile": self.compiling,
            "data": self.data,
            "communication": self.waiting,
            "optimizer": self.optimizer,
            "backward": self.backward,
            "forward": self.in_torch,
        }
        left, found = self.whole, {}
        for phase, moments in claims.items():
            found[phase], left = left & moments, left - moments
        return {phase: found.get(phase, left) for phase in PHASES}

    # Devices.

    @cached_property
    def device_work(self) -> Array:
        return self.rows(*DEVICE_WORK)

    @cached_property
    def busy(self) -> Intervals:
        """Some device works."""
        return self.during(self.device_work)

    @cached_property
    def exposed_communication(self) -> Intervals:
        rows = self.rows(Meaning.COLLECTIVE_KERNEL)
        return self.during(rows) - self.during(self.rows(Meaning.KERNEL) if len(rows) else rows)

    @cached_property
    def synchronizations(self) -> Array:
        """The runtime calls that hold the host up until the device is done. A copy to pageable memory does."""
        rows = self.rows(Meaning.TRANSFER)
        if len(rows):
            blocks = [bool("DtoH" in one.name and "Pageable" in one.name) for one in self.trace.signatures]
            rows = self.trace.tree.launch[rows[np.array(blocks)[self.spans.signature[rows]]]]
        return np.union1d(self.rows(Meaning.SYNCHRONIZE), rows[rows != NONE])
