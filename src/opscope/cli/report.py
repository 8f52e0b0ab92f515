"""Print tables from saved profiles or JSON traces, or write HTML. Several files are ranks of one job."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from opscope.analysis.ops.averages import Average
from opscope.cli import cuts, reading, targets
from opscope.cli.output import show
from opscope.errors import ProfilerError
from opscope.formats.chrome.writer import WRITTEN_BY
from opscope.formats.renderers import RENDERERS
from opscope.formats.table import check_sortable, gap_lines, note_lines
from opscope.results.chrome import merged_trace, write_chrome_trace
from opscope.results.gatherers import SummedOps
from opscope.results.page import Page
from opscope.results.printout import ROWS_FOR_PEOPLE, Printout
from opscope.results.reports import REPORTS
from opscope.trace.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE", help="files, or folders of them")
    add("--by", choices=REPORTS, default="op", help="what a row is (default: op)")
    add(
        "--sort",
        metavar="ATTRIBUTE",
        help="a row attribute (default: self device time, or else self CPU time)",
    )
    add(
        "--limit", type=int, metavar="N", help=f"rows to print (default: {ROWS_FOR_PEOPLE} as text, else all)"
    )
    add("--format", choices=RENDERERS, default="text")
    add("--html", metavar="FILE", help="write the HTML report instead")
    add("--trace", metavar="FILE", help="also write one valid Chrome trace, with a process for each file")
    cuts.add_arguments(parser)
    reading.add_arguments(parser)


def _checked_files(arguments: argparse.Namespace, files: reading.Reading) -> list[Path]:
    try:
        check_sortable(Average(), arguments.sort or "count")
    except AttributeError as error:
        raise ProfilerError(str(error)) from None
    outputs = [Path(name).resolve() for name in (arguments.html, arguments.trace) if name]
    if len(set(outputs)) < len(outputs):
        raise ProfilerError("--html and --trace name the same file")
    paths = files.find(arguments.paths, outputs)
    if arguments.html:
        targets.check_page(Path(arguments.html))
    if arguments.trace:
        targets.check_trace(Path(arguments.trace))
    return paths


def _unheeded(arguments: argparse.Namespace) -> Iterator[str]:
    gatherer = REPORTS[arguments.by].gatherer()
    if arguments.sort and not isinstance(gatherer, SummedOps):
        yield f"--sort orders op rows, and not those of --by {arguments.by}"
    if (arguments.limit or 0) > 0 and not getattr(gatherer, "takes_limit", False):
        yield f"--limit does not apply to the rows of --by {arguments.by}"
    if arguments.html and arguments.format != "text":
        yield "--format does not apply to --html"


def _write_alone(trace: Trace, path: str, gaps: list[str]) -> None:
    """One file keeps its processes and its metadata."""
    metadata = trace.info.metadata | {WRITTEN_BY: "opscope report"}
    write_chrome_trace(trace.with_info(metadata=metadata, left_out=(*trace.info.left_out, *gaps)), path)


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments)
    paths = _checked_files(arguments, files)
    is_job = len(paths) > 1
    row_limit = -1 if arguments.limit is None else arguments.limit
    output = (
        Page(arguments.by, len(paths), arguments.sort, row_limit)
        if arguments.html
        else Printout(arguments.by, arguments.format, is_job)
    )
    files.notes += _unheeded(arguments)
    gaps: list[str] = []
    with ExitStack() as stack:
        merge = (
            stack.enter_context(merged_trace(arguments.trace, gaps)) if arguments.trace and is_job else None
        )
        for path, trace in cuts.parts(arguments, files, paths):
            output.add(trace, path)
            if merge:
                merge(trace, files.name_of(path))
            only = trace if arguments.trace and not is_job else None
            del trace
        if is_job or arguments.paths[0].is_dir():
            files.describe_the_job()
        files.check_strictly()
        gaps += [*files.gaps, *cuts.in_words(arguments)]
    if only is not None:
        _write_alone(only, arguments.trace, cuts.in_words(arguments))
    output.set_gaps(gaps)
    if isinstance(output, Page):
        title = ", ".join(path.resolve().name for path in arguments.paths[:3])
        output.write(arguments.html, title, files.notes)
        sys.stderr.write(gap_lines(gaps) + note_lines(files.notes))
    elif RENDERERS[arguments.format].is_for_people:
        show(output.render(arguments.sort, arguments.limit) + note_lines(files.notes))
    else:
        show(output.render(arguments.sort, arguments.limit))
        sys.stderr.write(gap_lines(gaps) + note_lines(files.notes))
    return 0
