"""Print tables from saved profiles or JSON traces, or write HTML. Several files are ranks of one job."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from opscope.analysis.averages import Average
from opscope.cli.output import with_progress
from opscope.errors import FormatError, ProfilerError
from opscope.formats.loading import read_trace
from opscope.formats.renderers import RENDERERS
from opscope.formats.table import check_sortable, gap_lines, one_line
from opscope.results.chrome import merged_trace
from opscope.results.page import Page
from opscope.results.printout import ROWS_FOR_PEOPLE, Printout
from opscope.results.reports import REPORTS
from opscope.trace.trace import Trace

_SUFFIXES = (".opscope", ".json", ".json.gz")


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
    add("--trace", metavar="FILE", help="also write one Chrome trace, with a process per rank")


def _files(arguments: argparse.Namespace) -> list[Path]:
    outputs = {Path(name).resolve() for name in (arguments.html, arguments.trace) if name}
    found = []
    for path in arguments.paths:
        inside = (
            sorted(one for one in path.iterdir() if one.name.endswith(_SUFFIXES)) if path.is_dir() else [path]
        )
        if not inside:
            raise FormatError(f"{path}: it holds no profiles ({', '.join(_SUFFIXES)})")
        if not path.is_dir() and path.resolve() in outputs:
            raise FormatError(f"{path}: it would be overwritten by its own report")
        found += [one for one in inside if one.resolve() not in outputs]
    return sorted(found, key=lambda path: (len(path.name), path.name)) if len(found) > 1 else found


def _traces(paths: list[Path], problems: list[str]) -> Iterator[tuple[Path, Trace]]:
    """One at a time. Of several files, those that cannot be used are named and passed over."""
    ranks: set[int] = set()
    for path in with_progress(paths, "Reading"):
        try:
            trace = read_trace(path)
        except (ValueError, OSError) as error:
            if len(paths) == 1:
                raise
            problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
            continue
        if trace.info.rank in ranks:
            problems.append(f"{path}: an earlier file is rank {trace.info.rank} too")
            continue
        if trace.info.rank is not None:
            ranks.add(trace.info.rank)
        yield path, trace
        trace.release()
        del trace


def run(arguments: argparse.Namespace) -> int:
    try:
        check_sortable(Average(), arguments.sort or "count")
    except AttributeError as error:
        raise ProfilerError(str(error)) from None
    paths = _files(arguments)
    is_job = len(paths) > 1
    output = (
        Page(arguments.by, is_job) if arguments.html else Printout(arguments.by, arguments.format, is_job)
    )
    problems: list[str] = []
    with ExitStack() as stack:
        add_to_trace = stack.enter_context(merged_trace(arguments.trace)) if arguments.trace else None
        for path, trace in _traces(paths, problems):
            output.add(trace, path)
            if add_to_trace:
                add_to_trace(trace)
            del trace
        for problem in problems:
            print(one_line(f"opscope: left out {problem}"), file=sys.stderr)
        if len(problems) == len(paths):
            raise FormatError("none of the files could be read")
    if isinstance(output, Page):
        title = ", ".join(path.resolve().name for path in arguments.paths[:3])
        output.write(arguments.html, title, arguments.sort)
    else:
        sys.stdout.write(output.render(arguments.sort, arguments.limit))
        sys.stderr.write(gap_lines(output.unsaid_gaps))
    return 0
