"""Show what got slower or larger per step, from one or more baselines to a new profile."""

import argparse
import sys
from pathlib import Path

from opscope.analysis.diff.gate import Comparison
from opscope.analysis.diff.step_samples import samples_of
from opscope.cli import reading
from opscope.cli.output import show
from opscope.errors import ProfilerError
from opscope.results.diff import Verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def percent(text: str) -> float:
        value = float(text.removesuffix("%"))
        if not 0 <= value < float("inf"):
            raise ValueError
        return value

    add = parser.add_argument
    add("before", nargs="+", type=Path, metavar="BASELINE")
    add("after", type=Path, metavar="NEW")
    add(
        "--threshold", type=percent, metavar="PERCENT", help="exit 1 if a total, an op or a peak grew by more"
    )
    add(
        "--min-share",
        type=percent,
        default=1.0,
        metavar="PERCENT",
        help="ignore growth that is a smaller share of the total (default: 1)",
    )
    add("--limit", type=int, default=10, metavar="N", help="rows per measure (default: 10)")
    add("--format", choices=("text", "json", "markdown"), default="text")
    add("--allow-partial", action="store_true", help="let --threshold pass a partial profile")
    reading.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments)
    paths = [*arguments.before, arguments.after]
    if folders := [path for path in paths if path.is_dir()]:
        raise ProfilerError(
            f"{folders[0]} is a folder: diff compares files, such as one rank's from each job"
        )
    *baselines, new = everyone = [samples_of(trace) for _, trace in files.each(paths)]
    for path, samples in zip(paths, everyone, strict=True):
        if samples.has_failed:
            files.gaps.append(f"{files.name_of(path)}: its program failed")
        elif not samples.has_ops and any(one.has_ops for one in everyone):
            files.gaps.append(f"{files.name_of(path)}: it has no ops")
    files.check_strictly()
    verdict = Verdict(
        Comparison(baselines, new), arguments.threshold, arguments.min_share, files.gaps, files.notes
    )
    show(verdict.render(arguments.format, arguments.limit))
    if verdict.regressions:
        return 1
    if files.gaps and arguments.threshold is not None and not arguments.allow_partial:
        print("opscope: error: a partial profile passes only with --allow-partial", file=sys.stderr)
        return 2
    return 0
