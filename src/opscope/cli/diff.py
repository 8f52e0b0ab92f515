"""Compare a new profile with one or more baselines, and show which lines became slower."""

import argparse
from pathlib import Path

from opscope.analysis.diff.costs import CALLS, Costs, costs_of
from opscope.analysis.diff.gate import Comparison
from opscope.cli import reading
from opscope.cli.output import show
from opscope.cli.values import percent
from opscope.errors import ProfilerError
from opscope.results.diff import Verdict
from opscope.trace.contents import SNAPSHOT
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("before", nargs="+", type=Path, metavar="BASELINE", help="Compare with these profiles or folders.")
    add("after", type=Path, metavar="NEW", help="Check this profile, or this folder of ranks.")
    add(
        "--threshold",
        type=percent,
        metavar="PERCENT",
        help="Exit with 1 if the time or the peak memory grew more than this, and with 2 if that is unclear.",
    )
    add(
        "--min-share",
        type=percent,
        default=1.0,
        metavar="PERCENT",
        help="Hide rows that grew by less than this share of the total. The default is 1.",
    )
    add("--limit", type=int, default=10, metavar="N", help="Print N rows per measure. The default is 10.")
    add(
        "--format",
        choices=("text", "json", "markdown"),
        default="text",
        help="Print in this format. The default is text.",
    )
    add("--allow-partial", action="store_true", help="Let --threshold judge a partial profile.")
    reading.add_arguments(parser)


def _costs(trace: Trace, path: Path) -> Costs:
    if trace.info.status is not None and trace.info.profiler in ("", SNAPSHOT):
        raise ProfilerError(f"{path} is a memory snapshot or a job's status, so it has no times to compare.")
    return costs_of(trace)


def _read_run(arguments: argparse.Namespace, path: Path, gaps: list[str], notes: list[str]) -> list[Costs]:
    """Read a file, or the folder of a job's ranks."""
    files = reading.Reading(arguments)
    paths = files.find([path], outputs=())
    run = [costs for _, costs in files.each(paths, _costs, may_skip=len(paths) > 1)]
    if path.is_dir():
        files.check_ranks()
    run = [costs for costs in run if not costs.is_data_worker] or run
    run = [costs for costs in run if costs.rank is not None or costs.all_steps.steps > 1] or run
    if any(costs.has_failed for costs in run):
        files.gaps.append(f"{path.name}: The profiled program failed.")
    files.check_strictly()
    gaps += (f"{path}: {gap}" if path.is_dir() else gap for gap in files.gaps)
    notes += files.notes
    return run


def run(arguments: argparse.Namespace) -> int:
    gaps: list[str] = []
    notes: list[str] = []
    paths = [*arguments.before, arguments.after]
    runs = [_read_run(arguments, path, gaps, notes) for path in paths]
    has_ops = [any(costs.all_steps.rows[CALLS] for costs in run) for run in runs]
    if any(has_ops):
        gaps += (
            f"{path.name}: The profile has no ops."
            for path, has in zip(paths, has_ops, strict=True)
            if not has
        )
    if arguments.strict and gaps:
        raise ProfilerError(f"With --strict, nothing may be missing. {' '.join(gaps)}")
    comparison = Comparison(baselines=runs[:-1], new=runs[-1])
    verdict = Verdict(
        comparison, arguments.threshold, arguments.min_share, gaps, notes, arguments.allow_partial
    )
    show(verdict.render(arguments.format, arguments.limit))
    return verdict.outcome.value if verdict.outcome else 0
