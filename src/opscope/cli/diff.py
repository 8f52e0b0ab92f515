"""Show what got slower or larger from one profile to another."""

import argparse
from itertools import groupby, islice
from pathlib import Path

from opscope.analysis import diff
from opscope.cli import reading
from opscope.cli.output import show
from opscope.formats.table import gap_lines, note_lines
from opscope.results.diff import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def percent(text: str) -> float:
        return float(text.removesuffix("%"))

    add = parser.add_argument
    add("before", metavar="A")
    add("after", metavar="B")
    add("--threshold", type=percent, metavar="PERCENT", help="exit 1 if the total, or an op, grew by more")
    add(
        "--min-share",
        type=percent,
        default=1.0,
        metavar="PERCENT",
        help="ignore an op whose growth is a smaller share of the total (default: 1)",
    )
    add("--limit", type=int, default=10, metavar="N", help="rows per measure (default: 10)")
    reading.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments)
    traces = [trace for _, trace in files.each([Path(arguments.before), Path(arguments.after)])]
    files.check_strictly()
    found = diff.changes(*traces)
    grown = (change for change in found if change.name == diff.TOTAL or change.weight > 0)
    shown: list[diff.Change] = []
    for _, changes in groupby(grown, lambda change: change.measure):
        shown += islice(changes, max(arguments.limit, 0) + 1)  # and the total
    show(table(shown) + gap_lines(files.gaps) + note_lines(files.notes))
    if arguments.threshold is None:
        return 0
    over = diff.regressions(found, arguments.threshold, arguments.min_share)
    heading = f"\nOver the threshold of {arguments.threshold:g}%:"
    show(f"{heading}\n{table(over)}" if over else f"{heading} nothing.\n")
    return int(bool(over))
