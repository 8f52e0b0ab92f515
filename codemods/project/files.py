"""Finding, reading and writing the user's files."""

import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from codemods.findings import SourceError
from codemods.migration import Migration
from codemods.project import ignores
from codemods.project.pyproject import UsageError
from codemods.project.subprojects import Subprojects
from codemods.rules import mentions_cpp_profiler, mentions_profiler
from codemods.writing import signals, transaction
from codemods.writing.replacement import unfinished_change

if TYPE_CHECKING:
    from concurrent.futures import Executor

PYTHON_SUFFIXES = (".py", ".pyi", ".pyw", ".ipynb")
CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".cu", ".cuh")
_SKIPPED_FOLDERS = {
    ".git",
    ".hg",
    ".tox",
    ".nox",
    "__pycache__",
    "node_modules",
    "site-packages",
    ".ipynb_checkpoints",
}
_FILES_WORTH_WORKERS = 2000
_PYTHON_SHEBANG = re.compile(rb"#![^\r\n]*\b(?:python|uv run)")


class Finder:
    """Paths named on the command line are taken even if git ignores them, but not if they are excluded."""

    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        try:
            self._patterns = ignores.compile_patterns(exclude) if exclude else None
        except ValueError as error:
            raise UsageError(f"exclude takes patterns in .gitignore syntax: {error}") from None
        self._bases = [root, Path.cwd()]
        self._own_folders = [ignores.top_of(root) or root]
        self.subprojects = Subprojects(root)
        self.errors: dict[PurePath, str] = {}
        self.unfinished: dict[PurePath, str] = {}
        """Files that another run was in the middle of changing."""
        self.without_git: dict[PurePath, str] = {}
        """Folders in a repository that git could not be asked about, and why."""
        self.links_out: list[Path] = []
        """Links that were passed over, since their files belong to someone else."""

    def find(self, paths: Sequence[Path]) -> list[Path]:
        folders = [path for path in paths if path.is_dir()]
        self._bases += folders
        self._own_folders += folders
        found: dict[str, Path] = {}
        for path in paths:
            for file in self._walk(path, self._ignores_at(path)) if path.is_dir() else [path]:
                if not self._is_excluded(file, False):
                    real = os.path.realpath(file)  # a file and a link to it are one file
                    found[real] = file if real not in found or real == str(file) else found[real]
        for real, file in found.items():
            if message := unfinished_change(real):
                self.unfinished[file] = message
        return list(found.values())

    def _is_excluded(self, path: Path, is_folder: bool) -> bool:
        if self.subprojects.exclude(path, is_folder):
            return True
        if self._patterns is None:
            return False
        above = [base for base in self._bases if base != path and path.is_relative_to(base)]
        ending = "/" if is_folder else ""
        return any(self._patterns.match_file(path.relative_to(base).as_posix() + ending) for base in above)

    def _is_in_project(self, link: Path) -> bool:
        target = Path(os.path.realpath(link))
        return any(target.is_relative_to(os.path.realpath(folder)) for folder in self._own_folders)

    def _ignores_at(self, folder: Path) -> ignores.Ignores:
        rules, why_not_git = ignores.starting_at(folder)
        if why_not_git is not None:
            self.without_git[folder] = why_not_git
        return rules

    def _walk(self, folder: Path, rules: ignores.Ignores) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.errors[folder] = f"cannot read it: {error.strerror}"
            return
        rules = rules.entering(folder)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                path = folder / entry.name
                if _is_tooling(path) or rules.covers(path, True) or self._is_excluded(path, True):
                    continue
                is_repository = os.path.exists(path / ".git")
                yield from self._walk(path, self._ignores_at(path) if is_repository else rules)
            elif entry.name.lower().endswith(PYTHON_SUFFIXES + CPP_SUFFIXES):
                path = folder / entry.name
                if not os.path.isfile(path) or rules.covers(path, False):
                    continue
                if not entry.is_symlink() or self._is_in_project(path):
                    yield path
                elif not self._is_excluded(path, False):
                    self.links_out.append(path)
            elif "." not in entry.name:
                path = folder / entry.name
                if not rules.covers(path, False) and _is_python_script(path):
                    yield path


def _is_python_script(path: Path) -> bool:
    """A link is left out: in a bin folder it leads to some installed tool."""
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return _PYTHON_SHEBANG.match(file.read(256)) is not None
    except OSError:  # most such files are data, or keys
        return False


def _is_tooling(folder: Path) -> bool:
    is_environment = os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
    return is_environment or folder.name in _SKIPPED_FOLDERS


def read(path: PurePath) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}") from None


def is_python(path: PurePath) -> bool:
    """A script may have no suffix."""
    return path.suffix.lower() in ("", *PYTHON_SUFFIXES)


def is_cpp(path: PurePath) -> bool:
    return path.suffix.lower() in CPP_SUFFIXES


def may_need_migrating(path: PurePath, data: bytes) -> bool:
    return mentions_cpp_profiler(data) if is_cpp(path) else is_python(path) and mentions_profiler(data)


def _scan_one(path: Path) -> bool | str:
    try:
        return may_need_migrating(path, read(path))
    except SourceError as error:
        return str(error)


def _leave_stopping_to_the_parent() -> None:
    for number in signals.STOPPING:
        signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else signal.SIG_DFL)


def _workers(jobs: int) -> "Executor":
    """Never a new Python: it would import from the working directory before any code of ours could stop it."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context

    if sys.platform == "linux":
        return ProcessPoolExecutor(jobs, get_context("fork"), _leave_stopping_to_the_parent)
    return ThreadPoolExecutor(jobs)


def scan(paths: Sequence[Path], jobs: int) -> Iterator[tuple[Path, bool | str]]:
    """For each file, whether it mentions the profiler, or why it cannot be read."""
    if jobs <= 1 or len(paths) < _FILES_WORTH_WORKERS:
        yield from zip(paths, map(_scan_one, paths), strict=True)
        return
    workers = _workers(jobs)
    try:
        yield from zip(paths, workers.map(_scan_one, paths, chunksize=200), strict=True)
    finally:
        workers.shutdown(cancel_futures=True)


def write(path: PurePath, old: bytes, new: bytes) -> None:
    """Replace one file in one step."""
    migration = Migration(changed={path: (old, new)})
    transaction.write_all(migration)
    if migration.errors:
        raise SourceError(migration.errors[path])
