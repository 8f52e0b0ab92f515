"""Migrates one program, and finds where the migrator did not keep its word."""

import contextlib
import io
import itertools
import re
import tempfile
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from codemods.cli import main
from differential.generator.strategies import HEADING, Program
from differential.interpreter import Run

GENERATOR_BUG = "bug of the generator: fails before migration"


@dataclass(frozen=True)
class Migration:
    status: int | None  # None after a crash
    said: str
    files: dict[str, str]


@dataclass
class Comparison:
    program: Program
    runs: dict[str, Run] = field(default_factory=dict)
    migrations: list[Migration] = field(default_factory=list)
    problem: str | None = None  # worded so that programs with one cause tend to share it

    @property
    def exited_0(self):
        return bool(self.migrations) and self.migrations[0].status == 0


def _migrate(folder, options):
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        try:
            status = main([str(folder), *options])
        except SystemExit as stop:
            status = stop.code
        except Exception:
            status = None
            traceback.print_exc()
    files = {path.name: path.read_text() for path in sorted(folder.glob("*.py"))}
    return Migration(status, said.getvalue().replace(f"{folder}/", ""), files)


def _migrate_twice(program):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Without a project file, the migrator would take its settings from the folders above.
        (folder / "pyproject.toml").write_text('[project]\nname = "generated"\ndependencies = ["torch"]\n')
        for path, text in program.files.items():
            (folder / path).write_text(text)
        return [_migrate(folder, program.options), _migrate(folder, program.options)]


def _generalized(message):
    return re.sub(r"\w*(cuda|device)_(time|memory)\w*", r"\1_*", message.strip().splitlines()[0])[:120]


def _fault_of_migrator(first, second):
    for migration in (first, second):
        if migration.status is None:
            return f"the migrator crashed: {_generalized(migration.said.splitlines()[-1])}"
        if migration.status not in (0, 1):
            return f"the migrator exited {migration.status}: {_generalized(migration.said)}"
    if second.files != first.files:
        return "a second run changed the files"
    if second.status != first.status:
        return f"the exit was {first.status}, and {second.status} on a second run"
    return None


def _difference(before, after):
    if not after.error and after.printed == before.printed:
        return None
    place = "before any read"
    for old, new in itertools.zip_longest(before.printed.splitlines(), after.printed.splitlines()):
        if old != new:
            break
        if old.startswith(HEADING):
            place = f"in {old}"
    if after.error and before.printed.startswith(after.printed):
        return f"raises {place}: {_generalized(after.error)}"
    return f"prints otherwise {place}"


def compare(program, oracle, new_torch, floor_torch=None):
    """`oracle` runs the original. The output runs on `new_torch`, and if it has a floor on `floor_torch`."""
    result = Comparison(program)
    before = result.runs["before"] = oracle.run(program.files)
    if before.error:
        result.problem = f"{GENERATOR_BUG}: {_generalized(before.error)}"
        return result
    result.migrations = _migrate_twice(program)
    result.problem = _fault_of_migrator(*result.migrations)
    if result.problem or not result.exited_0:
        return result
    migrated = result.migrations[0].files
    interpreters = {"on the new torch": new_torch}
    if floor_torch and program.floor and migrated != program.files:
        interpreters["on the floor"] = floor_torch
    for where, interpreter in interpreters.items():
        after = result.runs[f"after, {where}"] = interpreter.run(migrated)
        if difference := _difference(before, after):
            result.problem = f"{where}, {difference}"
            break
    return result
