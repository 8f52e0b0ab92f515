"""The options that limit a report to a part of each profile."""

import argparse
from typing import NamedTuple

from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.parts import part_between, part_within
from opscope.cli.values import step_window, time_window
from opscope.errors import ProfilerError
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--steps", type=step_window, metavar="A:B", help="Use only steps A to B-1 (see report --by step).")
    add("--within", metavar="LABEL", help="Use only what ran in this label or op. A final * is a wildcard.")
    add("--time", type=time_window, metavar="A:B", help="Use only this time after the start, such as 1s:2s.")


class Cut(NamedTuple):
    """The part that the user chose. By default it is the whole profile."""

    steps: tuple[float, float] | None = None
    within: str | None = None
    time: tuple[float, float] | None = None

    @classmethod
    def chosen(cls, arguments: argparse.Namespace) -> "Cut":
        return cls(arguments.steps, arguments.within, arguments.time)

    def of(self, trace: Trace) -> Trace:
        """Return the chosen part of the trace. Raise ProfilerError if it has no such part."""
        part = self._part(trace)
        if part is trace:
            return trace
        return part.with_info(cut_ns=part.info.start_ns - trace.info.start_ns, status=None)

    def _part(self, trace: Trace) -> Trace:
        if self.steps:
            return _to_steps(trace, *self.steps)
        if self.time:
            return _to_time(trace, *self.time)
        if self.within is not None:
            return part_within(trace, self.within)
        return trace

    def as_gaps(self) -> list[str]:
        """Return the sentence that tells the reader of a report about the cut, if there is one."""
        if self.steps:
            return ["The profile is cut to the steps from {:g} to before {:g}.".format(*self.steps)]
        if self.time:
            return ["The profile is cut to the time from {:g} to {:g} seconds.".format(*self.time)]
        if self.within is not None:
            return [f"The profile is cut to what ran during {self.within!r}."]
        return []


def _to_steps(trace: Trace, start: float, stop: float) -> Trace:
    steps = Steps(Timetable(trace))
    if steps.definition == WHOLE:
        raise ProfilerError("The profile has no ProfilerStep labels and no other marker of steps.")
    chosen = (steps.numbers >= start) & (steps.numbers < stop)
    if not chosen.any():
        raise ProfilerError(f"The profile has only steps {steps.numbers.min()} to {steps.numbers.max()}.")
    return part_between(trace, steps, int(steps.start[chosen].min()), int(steps.end[chosen].max()))


def _to_time(trace: Trace, start: float, stop: float) -> Trace:
    origin_ns = trace.info.start_ns
    length_ns = trace.info.end_ns - origin_ns
    if start * 1e9 > length_ns:
        raise ProfilerError(f"The profile is only {length_ns / 1e9:g} seconds long.")
    end_ns = origin_ns + round(min(stop * 1e9, length_ns + 1))
    return part_between(trace, Steps(Timetable(trace)), origin_ns + round(start * 1e9), end_ns)
