"""The buffer behind `keep_last`: the recording is restarted regularly, and only its last pieces are kept."""

from dataclasses import dataclass, field

from opscope.analysis.allocations.carrying import following, peaks_until, with_earlier_blocks
from opscope.trace.selection import between
from opscope.trace.step_labels import step_rows
from opscope.trace.trace import Trace, concatenate

_LEAST_EVENTS = 50_000
"""The minimum size of a piece. A restart costs about as much as recording a few thousand events."""
_MOST_STEPS_ON_DEVICE = 200
"""This bounds the memory if the steps suddenly launch much more work."""


def _part(piece: Trace, start_ns: int, end_ns: int) -> Trace:
    part = with_earlier_blocks(between(piece, start_ns, end_ns), piece)
    return part.with_info(earlier_peaks=peaks_until(start_ns, piece))


@dataclass
class LastSteps:
    count: int
    _pieces: list[tuple[Trace, list[int]]] = field(default_factory=list)
    """Each finished piece, with the numbers of its complete steps."""
    _finished: list[int] = field(default_factory=list)
    """The numbers of the complete steps in the piece that is being recorded."""
    _added: Trace | None = None

    @property
    def has_whole_step(self) -> bool:
        return any(steps for _, steps in self._pieces)

    def finish_step(self, number: int) -> None:
        self._finished.append(number)

    def wants_restart(self, events: int | None, has_device: bool) -> bool:
        if len(self._finished) < self.count:
            return False
        if events is None or events >= _LEAST_EVENTS:
            return True
        return has_device and len(self._finished) >= self._steps_for_device()

    def _steps_for_device(self) -> float:
        """A device's records cannot be counted before the stop, so go by those of the previous piece."""
        if not self._pieces:
            return 0
        trace, steps = self._pieces[-1]
        return min(_LEAST_EVENTS * len(steps) / max(len(trace), 1), _MOST_STEPS_ON_DEVICE)

    def add(self, trace: Trace) -> None:
        if self._added is trace:
            return
        added = trace
        if self._pieces:
            earlier = self._pieces[-1][0]
            trace = following(earlier, trace)
            earlier.release()
        pieces = [*(piece for piece in self._pieces if piece[1]), (trace, self._finished)]
        while sum(len(steps) for _, steps in pieces[1:]) >= self.count:
            del pieces[0]
        self._pieces, self._finished, self._added = pieces, [], added  # in one go, in case of an interrupt

    def whole(self) -> Trace:
        """Return the last `count` complete steps, or the whole recording if no step has ended yet."""
        parts = []
        wanted = self.count
        for trace, steps in reversed(self._pieces):
            rows = step_rows(trace)
            taken = [rows[number] for number in steps if number in rows][-wanted:] if wanted else []
            if taken:
                parts.append(_part(trace, trace.spans.start.item(taken[0]), trace.spans.end.item(taken[-1])))
                wanted -= len(taken)
            trace.release()
        return concatenate(parts[::-1]) if parts else self._pieces[-1][0]

    def unfinished(self) -> Trace | None:
        """Return what was recorded after the last complete step, or None."""
        trace, steps = self._pieces[-1]
        rows = step_rows(trace)
        if not self.has_whole_step or not rows or next(reversed(rows)) in steps:
            return None
        return _part(trace, trace.spans.start.item(next(reversed(rows.values()))), trace.info.end_ns + 1)
