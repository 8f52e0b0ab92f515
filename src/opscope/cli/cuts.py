"""The options that limit a report to a part of each profile."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.allocations.history import with_earlier_blocks
from opscope.cli.reading import Reading
from opscope.cli.values import step_window, time_window
from opscope.errors import ProfilerError
from opscope.trace.selection import between, within_label
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--steps", type=step_window, metavar="A:B", help="Use only steps A to B-1 (see report --by step).")
    add("--within", metavar="LABEL", help="Use only what ran in this label or op. A final * is a wildcard.")
    add("--time", type=time_window, metavar="A:B", help="Use only this time after the start, such as 1s:2s.")


def _cut(trace: Trace, arguments: argparse.Namespace) -> Trace:
    """Return the chosen part of the trace. Raise ProfilerError if it has no such part."""
    if arguments.steps:
        return with_earlier_blocks(_to_steps(trace, *arguments.steps), trace)
    if arguments.time:
        return with_earlier_blocks(_to_time(trace, *arguments.time), trace)
    if arguments.within is not None:
        return within_label(trace, arguments.within)
    return trace


def as_gaps(arguments: argparse.Namespace) -> list[str]:
    """Return the sentence that tells the reader of a report about the cut, if there is one."""
    if arguments.steps:
        return ["The profile is cut to the steps from {:g} to before {:g}.".format(*arguments.steps)]
    if arguments.time:
        return ["The profile is cut to the time from {:g} to {:g} seconds.".format(*arguments.time)]
    if arguments.within is not None:
        return [f"The profile is cut to what ran during {arguments.within!r}."]
    return []


def _to_steps(trace: Trace, start: float, stop: float) -> Trace:
    steps = Steps(Timetable(trace))
    if steps.definition == WHOLE:
        raise ProfilerError("The profile has no ProfilerStep labels and no other marker of steps.")
    chosen = (steps.numbers >= start) & (steps.numbers < stop)
    if not chosen.any():
        raise ProfilerError(f"The profile has only steps {steps.numbers.min()} to {steps.numbers.max()}.")
    return between(trace, int(steps.start[chosen].min()), int(steps.end[chosen].max()))


def _to_time(trace: Trace, start: float, stop: float) -> Trace:
    origin_ns = trace.info.start_ns
    length_ns = trace.info.end_ns - origin_ns
    if start * 1e9 > length_ns:
        raise ProfilerError(f"The profile is only {length_ns / 1e9:g} seconds long.")
    return between(trace, origin_ns + round(start * 1e9), origin_ns + round(min(stop * 1e9, length_ns + 1)))


def parts(arguments: argparse.Namespace, files: Reading, paths: list[Path]) -> Iterator[tuple[Path, Trace]]:
    """Yield the chosen part of each file. Skip a file without that part, but fail if no file has it."""
    problems: list[str] = []
    has_any = False
    for path, trace in files.each(paths, may_skip=len(paths) > 1):
        try:
            part = _cut(trace, arguments)
        except ProfilerError as error:
            problems.append(f"{files.name_of(path)} does not have the part that you chose. {error}")
            files.skip_last(problems[-1])
            continue
        has_any = True
        yield path, part
        part.release()
        del trace, part  # Only one file is in memory at a time.
    if problems and not has_any:
        raise ProfilerError(" ".join(problems))
