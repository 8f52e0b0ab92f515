"""`python -m compat.migrate` and `opscope-migrate`."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from codemods.cli import output, settings
from codemods.findings import Options, Status
from codemods.migration import Migration, migrate_cpp, migrate_python
from codemods.project import files
from codemods.project.minimum_versions import Floors
from codemods.project.needs import needs_of
from codemods.rules import RULES
from codemods.wording import shown
from codemods.writing import signals, transaction
from codemods.writing.replacement import forget_bytecode
from opscope_compat.usage import Use

if TYPE_CHECKING:
    from codemods.verify.verification import Verification

Item = TypeVar("Item")
_FILES_WORTH_A_BAR = 500
_STANDARD_ERROR = 2


class _Scan(NamedTuple):
    found: list[Path]
    seeds: list[Path]
    errors: dict[PurePath, str]
    is_half_changed: bool


class _Result(NamedTuple):
    migration: Migration
    file_count: int
    verification: "Verification | None" = None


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
    counted_seeds = _with_progress(python_seeds, len(python_seeds), "Parsing")
    migration = migrate_python(list(filter(files.is_python, paths)), counted_seeds, read, options)
    migration.absorb(migrate_cpp(filter(files.is_cpp, seeds), read, options))
    migration.findings.sort()
    return migration


def _scan(paths: list[Path], floors: Floors, arguments: argparse.Namespace, quiet: bool = False) -> _Scan:
    finder = files.Finder(floors.root, arguments.exclude)
    found, seeds, errors = finder.find(paths), [], finder.errors
    floors.check_settings(found)
    if not quiet:
        for note in finder.subprojects.notes(arguments):
            print(f"note: {note}", file=sys.stderr)
        for link, result in files.scan(finder.links_out, jobs=1):
            if result is True:
                print(
                    f"skipped {shown(link)}: it links out of the project; name it to migrate it",
                    file=sys.stderr,
                )
        for folder, cause in finder.without_git.items():
            print(
                f"note: git cannot list {shown(folder)} ({cause}), so tracked files that match an ignore rule "
                "are skipped",
                file=sys.stderr,
            )
    if finder.unfinished:
        return _Scan(found, [], errors | finder.unfinished, is_half_changed=True)
    for path, result in _with_progress(files.scan(found, arguments.jobs), len(found), "Reading"):
        if isinstance(result, str):
            errors[path] = result
        elif result:
            seeds.append(path)
    return _Scan(found, seeds, errors, is_half_changed=False)


def _plan(scan: _Scan, options: Options) -> Migration:
    if scan.is_half_changed:  # the half that is left may look as if it needed nothing
        return Migration(errors=scan.errors)
    readable = [path for path in scan.found if path not in scan.errors]
    migration = _migrate(readable, scan.seeds, files.read, options)
    migration.errors |= scan.errors
    return migration


def _migrate_files(
    paths: list[Path], floors: Floors, arguments: argparse.Namespace, options: Options
) -> _Result:
    scan = _scan(paths, floors, arguments)
    migration = _plan(scan, options)
    if not (arguments.check or arguments.diff):
        transaction.write_all(migration)
    return _Result(migration, len(scan.found))


def _migrate_verified(
    paths: list[Path], floors: Floors, arguments: argparse.Namespace, options: Options
) -> _Result:
    from codemods.verify.procedure import Verifier
    from codemods.verify.verification import Outcome, Verification

    scan = _scan(paths, floors, arguments)
    if scan.errors:
        refusal = Verification(arguments.verify, Outcome.NOT_MIGRATED)
        return _Result(Migration(errors=scan.errors), len(scan.found), refusal)
    for seed in scan.seeds:
        forget_bytecode(seed)

    def plan(uses: tuple[Use, ...]) -> Migration:
        nonlocal scan
        scan = _scan(paths, floors, arguments, quiet=True)  # the command may have made or edited files
        return _plan(scan, replace(options, usage=options.usage + uses))

    verifier = Verifier(arguments.verify, output=_STANDARD_ERROR if arguments.format == "json" else None)
    verifier.run(plan)
    return _Result(verifier.migration, len(scan.found), verifier.verification)


def _migrate_stdin(path: PurePath, options: Options, echo: bool) -> _Result:
    data = sys.stdin.buffer.read()
    seeds = [path] if files.may_need_migrating(path, data) else []
    migration = _migrate([path], seeds, lambda _: data, options)
    if echo:
        sys.stdout.buffer.write(migration.changed.get(path, (data, data))[1])
        sys.stdout.buffer.flush()
    return _Result(migration, 1)


def _checked_paths(arguments: argparse.Namespace, from_stdin: bool) -> list[Path]:
    if not arguments.paths or (from_stdin and len(arguments.paths) > 1):
        raise settings.UsageError("give files and folders, or - alone for standard input")
    names = [arguments.stdin_filename] if from_stdin else arguments.paths
    for name in names:
        if not (from_stdin or os.path.exists(name)):
            raise settings.UsageError(f"{name} does not exist")
    paths = [Path(os.path.abspath(name)) for name in names]
    for path in paths:
        if not (path.is_dir() or files.is_python(path) or files.is_cpp(path)):
            print(f"skipped {shown(path)}: it is not Python, a notebook or C++", file=sys.stderr)
    return paths


def _exit_status(result: _Result, fail_on: list[str], wrote: bool) -> int:
    if result.verification is not None and result.verification.failure_status is not None:
        return result.verification.failure_status
    migration = result.migration
    if migration.errors:
        return 2
    failing = {Status.MANUAL, *map(Status, fail_on)}
    pending = bool(migration.changed) and not wrote
    return int(pending or any(finding.status in failing for finding in migration.findings))


def _run(arguments: argparse.Namespace) -> int:
    if arguments.explain:
        _explain(arguments.explain)
        return 0
    from_stdin = "-" in arguments.paths
    if arguments.verify is not None and from_stdin:
        raise settings.UsageError("--verify tests files on disk, so it cannot take standard input")
    if arguments.verify is not None and not arguments.verify.strip():
        raise settings.UsageError('--verify needs a command, such as "pytest -q"')
    paths = _checked_paths(arguments, from_stdin)
    root = settings.project_root(Path(os.path.commonpath(paths)))
    settings.settle(arguments, root)
    floors = Floors(root)
    options = settings.options_of(arguments, root, floors)
    writes = not (arguments.check or arguments.diff)
    if from_stdin:
        result = _migrate_stdin(paths[0], options, echo=writes)
    elif arguments.verify:
        result = _migrate_verified(paths, floors, arguments, options)
    else:
        result = _migrate_files(paths, floors, arguments, options)
    with_findings = dict.fromkeys(finding.path for finding in result.migration.findings)
    for note in floors.notes(with_findings, options.min_torch):
        print(f"note: {note}", file=sys.stderr)
    prints_patch = arguments.diff and arguments.format != "json"
    try:
        if prints_patch:
            output.print_patch(result.migration)
        output.print_report(
            result.migration,
            result.file_count,
            arguments.format,
            writes,
            sys.stderr if prints_patch or (from_stdin and writes) else sys.stdout,
            show_kept=arguments.show_kept,
            needs=needs_of(result.migration, floors.declared),
            verification=result.verification,
        )
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`: the work is done, and the status still tells how it went
        output.drop_unwritable()
    return _exit_status(result, arguments.fail_on, writes)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = settings.make_parser()
    try:
        with signals.raised():
            return _run(parser.parse_intermixed_args(argv))
    except settings.UsageError as error:
        parser.error(str(error))
    except (
        OSError
    ) as error:  # a full disk under the log, say; Python's own status would mean a manual finding
        with suppress(OSError):
            print(f"error: the run could not finish: {error}", file=sys.stderr)
        output.drop_unwritable()
        return 2
    except KeyboardInterrupt as interrupt:
        print("interrupted: the project is either as it was or fully migrated", file=sys.stderr)
        return 128 + signals.number_of(interrupt)
