"""Print tables from saved profiles or JSON traces, or write HTML. Several files are ranks of one job."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from opscope.analysis.ranks import Ranks, SummedRows
from opscope.cli.output import default_order, with_progress
from opscope.errors import FormatError, ProfilerError
from opscope.formats import data_frames, html
from opscope.formats.chrome_writer import merged_trace
from opscope.formats.table import one_line, sort_rows
from opscope.result import Profile, load
from opscope.trace.averages import Average

_SUFFIXES = (".opscope", ".json", ".json.gz")
_PER_PROFILE = ("module", "class", "memory")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="FILE", help="files, or folders of them")
    add(
        "--by",
        choices=("op", "shape", "stack", *_PER_PROFILE),
        default="op",
        help="what a row is (default: op)",
    )
    add(
        "--sort",
        metavar="ATTRIBUTE",
        help="a row attribute (default: self device time, or else self CPU time)",
    )
    add("--limit", type=int, metavar="N", help="rows to print (default: 30 as text, else all)")
    add("--format", choices=("text", "csv", "json"), default="text")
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


def _profiles(paths: list[Path], ranks: Ranks, problems: list[str]) -> Iterator[tuple[Path, Profile]]:
    """One at a time. Of several files, those that cannot be used are named and passed over."""
    for path in with_progress(paths, "Reading"):
        try:
            prof = load(path)
            if len(paths) > 1 and prof.trace.info.rank is not None:
                ranks.add(prof.trace)
        except (ValueError, OSError) as error:
            if len(paths) == 1:
                raise
            problems.append(str(error) if str(path) in str(error) else f"{path}: {error}")
            continue
        yield path, prof
        prof.trace.release()
        del prof


def _records(prof: Profile, by: str) -> list[dict[str, Any]]:
    if by == "memory":
        return [{"role": role, "peak": peak} for role, peak in prof.memory().peak_by_role().items()]
    return [
        {name: value for name, value in vars(row).items() if name != "module"}
        for row in prof.modules(by == "class")
    ]


def _needs(prof: Profile, by: str) -> None:
    option = {"shape": "record_shapes", "stack": "with_stack"}.get(by)
    if option and not getattr(prof.trace.info, option):
        raise ProfilerError(f"--by {by} needs a profile recorded with {option}=True")


def run(arguments: argparse.Namespace) -> int:
    by, as_text = arguments.by, arguments.format == "text"
    try:
        sort_rows([Average()], arguments.sort)
    except AttributeError as error:
        raise ProfilerError(str(error)) from None
    limit = arguments.limit if arguments.limit is not None else 30 if as_text else -1
    paths, ranks, summed = _files(arguments), Ranks(), SummedRows()
    problems: list[str] = []
    details: dict[str, Any] = {}
    records: list[dict[str, Any]] = []
    with ExitStack() as stack:
        add_to_trace = stack.enter_context(merged_trace(arguments.trace)) if arguments.trace else None
        for path, prof in _profiles(paths, ranks, problems):
            _needs(prof, by)
            summed.add(prof.key_averages(by == "shape", 5 * (by == "stack")))
            if add_to_trace:
                add_to_trace(prof.trace)
            if arguments.html:
                details = details or html.details_of(prof.trace)
            elif by in _PER_PROFILE and as_text:
                part = prof.memory() if by == "memory" else prof.modules(by == "class")
                print(f"{path}\n" * (len(paths) > 1) + part.table())
            elif by in _PER_PROFILE:
                records += [{"file": path.name} | record for record in _records(prof, by)]
            del prof
        for problem in problems:
            print(one_line(f"opscope: left out {problem}"), file=sys.stderr)
        if len(problems) == len(paths):
            raise FormatError("none of the files could be read")

    rows = summed.rows()
    order = arguments.sort or default_order(rows)
    if arguments.html:
        html.write_report(
            arguments.html,
            ", ".join(path.resolve().name for path in arguments.paths[:3]),
            rows,
            details,
            ranks,
        )
    elif not as_text:
        if by not in _PER_PROFILE:
            records = data_frames.row_records(sort_rows(rows, order)[: None if limit < 0 else limit])
        sys.stdout.write((data_frames.as_csv if arguments.format == "csv" else data_frames.as_json)(records))
    else:
        print("" if by in _PER_PROFILE else rows.table(order, limit) or "No ops were recorded.\n", end="")
        print(f"\n{ranks.table()}" if ranks else "", end="")
    return 0
