"""Finding, reading and writing the user's files."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath

from pathspec import GitIgnoreSpec

from codemods.findings import SourceError
from codemods.rules import mentions_cpp_profiler, mentions_profiler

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
Rules = list[tuple[Path, GitIgnoreSpec]]


def _gitignore(folder: Path) -> Rules:
    path = folder / ".gitignore"
    lines = path.read_text("utf-8-sig", errors="replace").splitlines() if path.is_file() else []
    return [(folder, GitIgnoreSpec.from_lines(lines))] if lines else []


def _is_ignored(path: Path, is_folder: bool, rules: Rules) -> bool:
    for base, spec in reversed(rules):  # the nearest file that says anything decides
        if path.is_relative_to(base):
            verdict = spec.check_file(path.relative_to(base).as_posix() + "/" * is_folder).include
            if verdict is not None:
                return verdict
    return False


class Finder:
    """Paths named on the command line are taken even if git ignores them, but not if they are excluded."""

    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        self._patterns = GitIgnoreSpec.from_lines(exclude) if exclude else None
        self._bases = [root, Path.cwd()]
        self.errors: dict[PurePath, str] = {}

    def find(self, paths: Sequence[Path]) -> list[Path]:
        self._bases += [path for path in paths if path.is_dir()]
        found: dict[str, Path] = {}
        for path in paths:
            for file in self._walk(path, self._inherited(path)) if path.is_dir() else [path]:
                if not self._is_excluded(file, False):
                    real = os.path.realpath(file)  # a file and a link to it are one file
                    found[real] = file if real not in found or real == str(file) else found[real]
        return list(found.values())

    def _is_excluded(self, path: Path, is_folder: bool) -> bool:
        spec = self._patterns
        return spec is not None and any(
            _is_ignored(path, is_folder, [(base, spec)]) for base in self._bases if base != path
        )

    @staticmethod
    def _inherited(folder: Path) -> Rules:
        top = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
        rules = [
            rule
            for parent in reversed(folder.parents)
            if parent.is_relative_to(top)
            for rule in _gitignore(parent)
        ]
        return [] if _is_ignored(folder, True, rules) else rules

    def _walk(self, folder: Path, rules: Rules) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            rules = [*rules, *_gitignore(folder)]
        except (OSError, ValueError) as error:
            self.errors[folder] = f"cannot read it: {getattr(error, 'strerror', error)}"
            return
        for entry in entries:
            path = folder / entry.name
            if entry.is_dir(follow_symlinks=False):
                is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
                skipped = entry.name in _SKIPPED_FOLDERS or is_environment
                if not (skipped or _is_ignored(path, True, rules) or self._is_excluded(path, True)):
                    yield from self._walk(path, rules)
            elif (
                entry.name.lower().endswith(PYTHON_SUFFIXES + CPP_SUFFIXES)
                and entry.is_file()
                and not _is_ignored(path, False, rules)
            ):
                yield path


def read(path: PurePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}") from None


def is_python(path: PurePath) -> bool:
    """A script named on the command line may have no suffix."""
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


def scan(paths: Sequence[Path], jobs: int) -> Iterator[tuple[Path, bool | str]]:
    """For each file, whether it mentions the profiler, or why it cannot be read."""
    with ExitStack() as stack:
        if jobs > 1 and len(paths) >= _FILES_WORTH_WORKERS:
            results = stack.enter_context(ProcessPoolExecutor(jobs)).map(_scan_one, paths, chunksize=200)
        else:
            results = map(_scan_one, paths)
        yield from zip(paths, results, strict=True)


def write(path: PurePath, old: bytes, new: bytes) -> None:
    """Replace the file in one step. A link keeps pointing at it, and its mode and owner stay."""
    target = Path(os.path.realpath(path))
    if read(target) != old:
        raise SourceError("it changed while the migrator ran, so it is left as it is")
    draft = None
    try:
        status = target.stat()
        if not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise SourceError("cannot write it: it is read-only")
        handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".opscope-", suffix=".tmp")
        with open(handle, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(handle)
        with suppress(PermissionError, AttributeError):
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise SourceError(f"cannot write it: {error.strerror}") from None
    finally:
        if draft is not None:
            Path(draft).unlink(missing_ok=True)
