"""`python -m compat.migrate` and `opscope-migrate`."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from codemods.cli import files, output, settings
from codemods.findings import Options, SourceError, Status
from codemods.migration import Migration, migrate_cpp, migrate_python
from codemods.rules import RULES

Item = TypeVar("Item")
_FILES_WORTH_A_BAR = 500


def _with_progress(items: Iterable[Item], total: int, what: str) -> Iterable[Item]:
    if total < _FILES_WORTH_A_BAR or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, what, total, console=Console(stderr=True), transient=True)


def _explain(name: str) -> None:
    if name not in RULES:
        raise settings.UsageError(f"there is no rule {name!r}; choose from {', '.join(RULES)}")
    rule = RULES[name]
    print(f"{name}: {rule.summary}\n\nBefore:\n\n{rule.before}\nAfter:\n\n{rule.after}", end="")


def _migrate(
    paths: Sequence[PurePath], seeds: Sequence[PurePath], read: Callable[[PurePath], bytes], options: Options
) -> Migration:
    python_seeds = list(filter(files.is_python, seeds))
    shown = _with_progress(python_seeds, len(python_seeds), "Parsing")
    python = migrate_python(list(filter(files.is_python, paths)), shown, read, options)
    cpp = migrate_cpp(list(filter(files.is_cpp, seeds)), read, options)
    return Migration(
        python.changed | cpp.changed, sorted(python.findings + cpp.findings), python.errors | cpp.errors
    )


def _migrate_files(
    paths: list[Path], root: Path, arguments: argparse.Namespace, options: Options
) -> tuple[Migration, int]:
    finder = files.Finder(root, arguments.exclude)
    found, seeds, errors = finder.find(paths), [], finder.errors
    for path, result in _with_progress(files.scan(found, arguments.jobs), len(found), "Reading"):
        if isinstance(result, str):
            errors[path] = result
        elif result:
            seeds.append(path)
    migration = _migrate([path for path in found if path not in errors], seeds, files.read, options)
    migration.errors |= errors
    if not (arguments.check or arguments.diff):
        for changed, (old, new) in sorted(migration.changed.items()):
            try:
                files.write(changed, old, new)
            except SourceError as error:
                migration.errors[changed] = str(error)
                del migration.changed[changed]
        migration.findings = [
            finding for finding in migration.findings if finding.path not in migration.errors
        ]
    return migration, len(found)


def _migrate_stdin(path: PurePath, options: Options, echo: bool) -> Migration:
    data = sys.stdin.buffer.read()
    migration = _migrate([path], [path] * files.may_need_migrating(path, data), lambda _: data, options)
    if echo:
        sys.stdout.buffer.write(migration.changed.get(path, (data, data))[1])
    return migration


def _run(arguments: argparse.Namespace) -> int:
    if arguments.explain:
        _explain(arguments.explain)
        return 0
    from_stdin = "-" in arguments.paths
    if not arguments.paths or (from_stdin and len(arguments.paths) > 1):
        raise settings.UsageError("give files and folders, or - alone for standard input")
    paths = [
        Path(os.path.abspath(name))
        for name in ([arguments.stdin_filename] if from_stdin else arguments.paths)
    ]
    for name in () if from_stdin else arguments.paths:
        if not os.path.exists(name):
            raise settings.UsageError(f"{name} does not exist")
    for path in paths:
        if not (path.is_dir() or files.is_python(path) or files.is_cpp(path)):
            print(f"skipped {output.shown(path)}: it is not Python, a notebook or C++", file=sys.stderr)
    root = settings.project_root(Path(os.path.commonpath(paths)))
    settings.settle(arguments, root)
    options = settings.options_of(arguments, root)
    writing = not (arguments.check or arguments.diff)
    if from_stdin:
        migration, count = _migrate_stdin(paths[0], options, echo=writing), 1
    else:
        migration, count = _migrate_files(paths, root, arguments, options)
    prints_patch = arguments.diff and arguments.format != "json"
    if prints_patch:
        output.print_patch(migration)
    stream = sys.stderr if prints_patch or (from_stdin and writing) else sys.stdout
    output.print_report(migration, count, arguments.format, writing, stream)
    if migration.errors:
        return 2
    failing = {Status.MANUAL, *map(Status, arguments.fail_on)}
    pending = bool(migration.changed) and not writing
    return int(pending or any(finding.status in failing for finding in migration.findings))


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = settings.make_parser()
    try:
        return _run(parser.parse_intermixed_args(argv))
    except settings.UsageError as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        print("interrupted: each file is either as it was or fully migrated", file=sys.stderr)
        return 130
