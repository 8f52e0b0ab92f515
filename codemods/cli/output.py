"""Findings as text, JSON or GitHub annotations, and changes as a patch."""

import difflib
import json
import os
import re
import sys
from collections import Counter
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TextIO

from codemods.findings import Finding, Status
from codemods.migration import Migration
from codemods.project.needs import Needs, needs_of
from codemods.wording import counted, shown

if TYPE_CHECKING:
    from codemods.verify.verification import Verification

__all__ = ["print_patch", "print_report", "shown"]

_COLOURS = {Status.REWRITTEN: 32, Status.SHIMMED: 33, Status.KEPT: 2, Status.MANUAL: 31}
_PATCH_COLOURS = {b"+": 32, b"-": 31, b"@": 36}
_GITHUB_LEVELS = {
    Status.MANUAL: "error",
    Status.SHIMMED: "warning",
    Status.REWRITTEN: "notice",
    Status.KEPT: "notice",
}


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


def drop_unwritable() -> None:
    """Python would try these streams again as it exits, and replace our exit status with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def print_patch(migration: Migration) -> None:
    colour = _wants_colour(sys.stdout)
    for path, (old, new) in sorted(migration.changed.items()):
        real = PurePath(os.path.realpath(path))  # git does not patch through a link
        names = [os.fsencode(f"{side}/{shown(real).lstrip('/')}") for side in "ab"]
        ends = b"\t" if b" " in names[0] else b""
        lines = [re.findall(rb"[^\n]*\n|[^\n]+", content) for content in (old, new)]
        for line in difflib.diff_bytes(
            difflib.unified_diff, lines[0], lines[1], names[0] + ends, names[1] + ends
        ):
            if colour and line[:1] in _PATCH_COLOURS:
                line = re.sub(
                    rb"^[^\r\n]*",
                    lambda text: b"\033[%dm%b\033[0m" % (_PATCH_COLOURS[text[0][:1]], text[0]),
                    line,
                )
            sys.stdout.buffer.write(
                line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
            )
    sys.stdout.buffer.flush()


def _summary(migration: Migration, files: int, needs: Needs) -> dict[str, Any]:
    counts = Counter(finding.status for finding in migration.findings)
    return {
        "files": files,
        "files_changed": len(migration.changed),
        **{status.value: counts[status] for status in Status},
        "errors": len(migration.errors),
        "needs_opscope": needs.opscope,
        "needs": needs.as_json(),
    }


def _as_json(finding: Finding) -> dict[str, Any]:
    where = {"path": shown(finding.path), "line": finding.line, "column": finding.column}
    cell = {"cell": finding.cell} if finding.cell else {}
    return where | cell | {"rule": finding.rule, "status": finding.status.value, "message": finding.message}


def _annotation(level: str, message: str, **properties: object) -> str:
    def escaped(text: object, special: str) -> str:
        return re.sub(f"[%\r\n{special}]", lambda match: f"%{ord(match[0]):02X}", str(text))

    listed = ",".join(f"{name}={escaped(value, ':,')}" for name, value in properties.items())
    return f"::{level} {listed}::{escaped(message, '')}"


def _in_workspace(path: PurePath) -> str:
    """GitHub finds a file from the top of the checkout, whatever the step's working directory."""
    workspace = os.environ.get("GITHUB_WORKSPACE")
    if workspace and path.is_relative_to(top := os.path.realpath(workspace)):
        return path.relative_to(top).as_posix()
    return shown(path)


def _failure_annotations(migration: Migration, verification: "Verification | None") -> list[str]:
    lines = [
        _annotation("error", message, file=_in_workspace(path), title="not processed")
        for path, message in sorted(migration.errors.items())
    ]
    if verification is not None and verification.failure_status is not None:
        lines.append(_annotation("error", " ".join(verification.sentences()), title="not verified"))
    return lines


def _as_annotation(finding: Finding) -> str:
    where = {} if finding.cell else {"line": finding.line, "col": finding.column}
    title = f"{finding.status.value} [{finding.rule}]"
    level = _GITHUB_LEVELS[finding.status]
    in_cell = f"cell {finding.cell}, line {finding.line}: " if finding.cell else ""
    return _annotation(
        level, in_cell + finding.message, file=_in_workspace(finding.path), **where, title=title
    )


def _as_text(finding: Finding, colour: bool) -> str:
    status = finding.status.value
    if colour:
        status = f"\033[{_COLOURS[finding.status]}m{status}\033[0m"
    cell = f":cell {finding.cell}" if finding.cell else ""
    where = f"{_one_line(shown(finding.path))}{cell}:{finding.line}:{finding.column}"
    return f"{where}: {status} [{finding.rule}] {_one_line(finding.message)}"


def _totals(summary: dict[str, Any], wrote: bool, lists_kept: bool) -> str:
    counts = []
    for status in Status:
        if summary[status.value]:
            hint = " (--show-kept lists them)" if status is Status.KEPT and not lists_kept else ""
            counts.append(f"{summary[status.value]} {status.value}{hint}")
    verb = "changed" if wrote else "would change"
    changed = f"{summary['files_changed']} of {counted(summary['files'], 'file')} {verb}"
    failures = f"; {summary['errors']} could not be processed" if summary["errors"] else ""
    return f"{changed}; {', '.join(counts) or 'no findings'}{failures}."


def print_report(
    migration: Migration,
    files: int,
    form: str,
    wrote: bool,
    stream: TextIO,
    *,
    show_kept: bool = False,
    needs: Needs | None = None,
    verification: "Verification | None" = None,
) -> None:
    needs = needs or needs_of(migration)
    summary = _summary(migration, files, needs)
    errors = [(shown(path), message) for path, message in sorted(migration.errors.items())]
    for path, message in errors:
        print(_one_line(f"error: {path}: {message}"), file=sys.stderr)
    if form == "json":
        if verification is not None:
            summary["verify"] = verification.as_json()
        failed = [{"path": path, "message": message} for path, message in errors]
        report = {"findings": list(map(_as_json, migration.findings)), "errors": failed, "summary": summary}
        print(json.dumps(report, indent=2), file=stream)
        return
    if form == "github":
        for line in _failure_annotations(migration, verification):
            print(line, file=stream)
    for finding in migration.findings:
        if form == "github":
            print(_as_annotation(finding), file=stream)
        elif show_kept or finding.status is not Status.KEPT:
            print(_as_text(finding, _wants_colour(stream)), file=stream)
    if verification is None or verification.was_analysed:
        print(_totals(summary, wrote, lists_kept=show_kept or form == "github"), file=stream)
    for sentence in needs.sentences() + (verification.sentences() if verification else []):
        print(_one_line(sentence), file=stream)
