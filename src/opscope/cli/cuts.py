"""The options that limit a report to a part of each profile."""

import argparse

from opscope.cli.values import count, duration, window_of
from opscope.errors import ProfilerError
from opscope.trace.records import EventKind
from opscope.trace.selection import between, within
from opscope.trace.step_labels import step_rows
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--steps", type=window_of(count), metavar="A:B", help="only ProfilerStep#A to #B-1")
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
        return _to_steps(trace, *arguments.steps)
    if arguments.within is not None:
        return _to_label(trace, arguments.within)
    return _to_time(trace, *arguments.time) if arguments.time else trace


def in_words(arguments: argparse.Namespace) -> list[str]:
    if arguments.within is not None:
        return [f"it is cut to what ran during {arguments.within!r}"]
    if window := arguments.steps or arguments.time:
        return [
            f"it is cut to the {'steps' if arguments.steps else 'seconds'} from {window[0]:g} until {window[1]:g}"
        ]
    return []


def _to_steps(trace: Trace, first: float, after: float) -> Trace:
    steps = step_rows(trace)
    rows = [row for number, row in steps.items() if first <= number < after]
    if not rows:
        raise ProfilerError(
            f"its steps are {min(steps)} to {max(steps)}" if steps else "it has no ProfilerStep labels"
        )
    return between(trace, int(trace.spans.start[rows].min()), int(trace.spans.end[rows].max()))


def _to_label(trace: Trace, wanted: str) -> Trace:
    def matches(name: str) -> bool:
        return name == wanted or (wanted.endswith("*") and name.startswith(wanted[:-1]))

    chosen = trace.per_signature(
        one.kind in (EventKind.LABEL, EventKind.OP) and matches(one.name) for one in trace.signatures
    )
    if not chosen.any():
        raise ProfilerError(f"it has no label or op named {wanted!r}")
    return within(trace, chosen)


def _to_time(trace: Trace, first: float, after: float) -> Trace:
    start_ns, length = trace.info.start_ns, trace.info.end_ns - trace.info.start_ns
    if first * 1e9 > length:
        raise ProfilerError(f"it is only {length / 1e9:g} seconds long")
    return between(trace, start_ns + round(first * 1e9), start_ns + round(min(after * 1e9, length + 1)))
