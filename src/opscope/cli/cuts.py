"""The options that limit a report to a part of each profile."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.allocations.history import with_earlier_blocks
from opscope.cli.reading import Reading
from opscope.cli.values import count, duration, window_of
from opscope.errors import ProfilerError
from opscope.trace.selection import between, within_label
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--steps", type=window_of(count), metavar="A:B", help="only steps A to B-1, as --by step numbers them"
    )
    add("--within", metavar="LABEL", help="only what ran during this label or op; a final * matches anything")
    add(
        "--time",
        type=window_of(duration),
        metavar="A:B",
        help="only that time after the start, as in 1.5s:1600ms",
    )


def cut(trace: Trace, arguments: argparse.Namespace) -> Trace:
    """Raises ProfilerError if the profile has no such part."""
    if arguments.steps:
        return with_earlier_blocks(_to_steps(trace, *arguments.steps), trace)
    if arguments.within is not None:
        return within_label(trace, arguments.within)
    return with_earlier_blocks(_to_time(trace, *arguments.time), trace) if arguments.time else trace


def in_words(arguments: argparse.Namespace) -> list[str]:
    if arguments.within is not None:
        return [f"it is cut to what ran during {arguments.within!r}"]
    if window := arguments.steps or arguments.time:
        return [
            f"it is cut to the {'steps' if arguments.steps else 'seconds'} from {window[0]:g} until {window[1]:g}"
        ]
    return []


def _to_steps(trace: Trace, first: float, after: float) -> Trace:
    steps = Steps(Timetable(trace))
    if steps.sign == WHOLE:
        raise ProfilerError("it has no ProfilerStep labels, and no other sign of steps")
    chosen = (steps.numbers >= first) & (steps.numbers < after)
    if not chosen.any():
        raise ProfilerError(f"its steps are {steps.numbers.min()} to {steps.numbers.max()}")
    return between(trace, int(steps.start[chosen].min()), int(steps.end[chosen].max()))


def _to_time(trace: Trace, first: float, after: float) -> Trace:
    start_ns, length = trace.info.start_ns, trace.info.end_ns - trace.info.start_ns
    if first * 1e9 > length:
        raise ProfilerError(f"it is only {length / 1e9:g} seconds long")
    return between(trace, start_ns + round(first * 1e9), start_ns + round(min(after * 1e9, length + 1)))


def parts(arguments: argparse.Namespace, files: Reading, paths: list[Path]) -> Iterator[tuple[Path, Trace]]:
    """Each file, cut. One that has no such part is passed over, unless all are."""
    without: list[str] = []
    has_any = False
    for path, trace in files.each(paths, may_pass_over=len(paths) > 1):
        try:
            part = cut(trace, arguments)
        except ProfilerError as error:
            without.append(f"{files.name_of(path)} has no such part: {error}")
            files.pass_over_the_last(without[-1])
            continue
        has_any = True
        yield path, part
        part.release()
        del trace, part
    if without and not has_any:
        raise ProfilerError("; ".join(without))
