"""Findings as text, JSON or GitHub annotations, and changes as a patch."""

import difflib
import json
import os
import re
import sys
from collections import Counter
from pathlib import PurePath
from typing import Any, TextIO

from codemods.findings import Finding, Status
from codemods.migration import Migration

_COLOURS = {Status.REWRITTEN: 32, Status.SHIMMED: 33, Status.KEPT: 2, Status.MANUAL: 31}
_PATCH_COLOURS = {b"+": 32, b"-": 31, b"@": 36}
_GITHUB_LEVELS = {
    Status.MANUAL: "error",
    Status.SHIMMED: "warning",
    Status.REWRITTEN: "notice",
    Status.KEPT: "notice",
}
_IMPORTS_OPSCOPE = re.compile(rb"(?:import|from) opscope|[\"']opscope(?:_compat)?[.\"']")


def shown(path: PurePath) -> str:
    here = os.getcwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR")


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


def _summary(migration: Migration, files: int) -> dict[str, Any]:
    counts = Counter(finding.status for finding in migration.findings)
    needs_opscope = any(
        _IMPORTS_OPSCOPE.search(new) and not _IMPORTS_OPSCOPE.search(old)
        for old, new in migration.changed.values()
    )
    return {
        "files": files,
        "files_changed": len(migration.changed),
        **{status.value: counts[status] for status in Status},
        "errors": len(migration.errors),
        "needs_opscope": needs_opscope,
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


def print_report(migration: Migration, files: int, form: str, wrote: bool, stream: TextIO) -> None:
    summary = _summary(migration, files)
    errors = [(shown(path), message) for path, message in sorted(migration.errors.items())]
    for path, message in errors:
        print(_one_line(f"error: {path}: {message}"), file=sys.stderr)
    if form == "json":
        failed = [{"path": path, "message": message} for path, message in errors]
        report = {"findings": list(map(_as_json, migration.findings)), "errors": failed, "summary": summary}
        print(json.dumps(report, indent=2), file=stream)
        return
    for one in migration.findings:
        path, status = shown(one.path), one.status.value
        if form == "github":
            where = {} if one.cell else {"line": one.line, "col": one.column}
            print(
                _annotation(
                    _GITHUB_LEVELS[one.status],
                    one.message,
                    file=path,
                    **where,
                    title=f"{status} [{one.rule}]",
                ),
                file=stream,
            )
        else:
            status = f"\033[{_COLOURS[one.status]}m{status}\033[0m" if _wants_colour(stream) else status
            where_text = f"{_one_line(path)}{f':cell {one.cell}' if one.cell else ''}:{one.line}:{one.column}"
            print(f"{where_text}: {status} [{one.rule}] {_one_line(one.message)}", file=stream)
    counts = ", ".join(
        f"{summary[status.value]} {status.value}" for status in Status if summary[status.value]
    )
    changed = f"{summary['files_changed']} of {files} file{'s' * (files != 1)} {'changed' if wrote else 'would change'}"
    failures = f"; {len(errors)} could not be processed" if errors else ""
    print(f"{changed}; {counts or 'no findings'}{failures}.", file=stream)
    if summary["needs_opscope"]:
        print("Add opscope to the project's dependencies: the new code imports it.", file=stream)
