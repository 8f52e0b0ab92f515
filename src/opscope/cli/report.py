"""Print a table of profiles or traces, or write an HTML report. Several files count as the ranks of one job."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from opscope.analysis.ops.averages import Average
from opscope.cli import cuts, reading, targets
from opscope.cli.file_task import Summarize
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
from opscope.utils.malloc import keep_freed_memory

_NAMES_IN_TITLE = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE", help="Read these files or folders.")
    add("--by", choices=REPORTS, help="Choose what each row stands for. The default is op.")
    add("--sort", metavar="ATTRIBUTE", help="Sort the ops by this, not by their self device or CPU time.")
    limit_help = f"Print N rows, or all with -1. The default is {ROWS_FOR_PEOPLE} for text, or else all."
    add("--limit", type=int, metavar="N", help=limit_help)
    add("--format", choices=RENDERERS, default="text", help="Print in this format. The default is text.")
    add("--html", metavar="FILE", help="Write the HTML report instead of printing a table.")
    add(
        "--no-source", action="store_true", help="Leave the lines of your source code out of the HTML report."
    )
    add("--trace", metavar="FILE", help="Also write one valid Chrome trace, with a process for each file.")
    cuts.add_arguments(parser)
    reading.add_arguments(parser)


def _checked_files(arguments: argparse.Namespace, files: reading.Reading) -> list[Path]:
    """Return the files to read. Refuse bad options first, because reading can take long."""
    try:
        check_sortable(Average(), arguments.sort or "count")
    except AttributeError as error:
        raise ProfilerError(str(error)) from None
    outputs = [Path(name).resolve() for name in (arguments.html, arguments.trace) if name]
    if len(set(outputs)) < len(outputs):
        raise ProfilerError("--html and --trace name the same file. Choose two different names.")
    paths = files.find(arguments.paths, outputs)
    if arguments.html:
        targets.check_page(Path(arguments.html))
    if arguments.trace:
        targets.check_trace(Path(arguments.trace))
    return paths


def _ignored_options(arguments: argparse.Namespace) -> Iterator[str]:
    gatherer = REPORTS[arguments.by].gatherer()
    if arguments.sort and not isinstance(gatherer, SummedOps):
        yield f"--sort orders op rows only, so it does not apply to --by {arguments.by}."
    if (arguments.limit or 0) > 0 and not gatherer.takes_limit:
        yield f"--limit does not apply to the rows of --by {arguments.by}."
    if arguments.trace and (arguments.scheduler or (arguments.jobs or 1) > 1):
        yield "With --trace, this process reads all the files itself."
    if arguments.html and arguments.format != "text":
        yield "--format does not apply to --html."


def _write_single_trace(trace: Trace, path: str, gaps: list[str]) -> None:
    """Write one profile as a Chrome trace. Unlike a merged trace, it keeps its processes and its metadata."""
    metadata = trace.info.metadata | {WRITTEN_BY: "opscope report"}
    write_chrome_trace(trace.with_info(metadata=metadata, left_out=(*trace.info.left_out, *gaps)), path)


def _with_trace(summarize: Summarize, trace: Trace, path: Path) -> tuple[Any, Trace]:
    return summarize(trace, path), trace


def run(arguments: argparse.Namespace) -> int:
    files = reading.Reading(arguments, cuts.Cut.chosen(arguments))
    paths = _checked_files(arguments, files)
    arguments.by = arguments.by or ("live" if targets.is_snapshot(paths[0]) else "op")
    is_job = len(paths) > 1
    output: Page | Printout
    if arguments.html:
        if arguments.owns_process:
            keep_freed_memory()
        row_limit = -1 if arguments.limit is None else arguments.limit
        output = Page(
            arguments.by, len(paths), arguments.sort, row_limit, with_source=not arguments.no_source
        )
    else:
        output = Printout(arguments.by, arguments.format, arguments.limit, is_job)
    files.notes += _ignored_options(arguments)
    summarize: Summarize = output.summarize
    if arguments.trace:  # One file gets all the traces, so this process reads them, one at a time.
        summarize = partial(_with_trace, summarize)
        arguments.jobs = 1
        arguments.scheduler = None
    single_trace = None
    gaps: list[str] = []  # The merged trace reads this list when it is closed.
    with merged_trace(arguments.trace, gaps) if arguments.trace and is_job else nullcontext() as merge:
        for path, summary in files.each(paths, summarize, may_skip=is_job):
            summary, trace = summary if arguments.trace else (summary, None)
            output.combine(summary)
            if merge and trace is not None:
                merge(trace, files.name_of(path))
                trace.release()
            else:
                single_trace = trace
            del trace
        if is_job or arguments.paths[0].is_dir():
            files.check_ranks()
        files.check_strictly()
        gaps += [*files.gaps, *files.cut.as_gaps()]
    if single_trace is not None:
        _write_single_trace(single_trace, arguments.trace, files.cut.as_gaps())
    output.set_gaps(gaps)
    if isinstance(output, Page):
        if source := output.wants_more_of():
            output.add_more(source, files.task(output.summarize_in_full)(source).summary)
        title = ", ".join(path.resolve().name for path in arguments.paths[:_NAMES_IN_TITLE])
        output.write(arguments.html, title, files.notes)
        sys.stderr.write(gap_lines(gaps) + note_lines(files.notes))
    elif RENDERERS[arguments.format].is_for_people:
        show(output.render(arguments.sort) + note_lines(files.notes))
    else:
        show(output.render(arguments.sort))
        sys.stderr.write(gap_lines(gaps) + note_lines(files.notes))
    return 0
