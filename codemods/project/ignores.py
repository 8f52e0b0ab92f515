"""Which files git ignores. Git itself is asked where it can be; else the .gitignore files are read."""

import os
import re
import shutil
import subprocess
import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# A git hook sets these for its own repository, which need not be the one that is asked about.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# A partial clone would fetch what it lacks, through a program that its config names.
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_UNREADABLE_FOLDER = re.compile(rb"^warning: could not open directory '(.*)/': ", re.M)


class _GitFailed(Exception):
    pass


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    program = shutil.which("git")
    if program is None or not os.path.isabs(program):  # a relative one would be the project's
        raise _GitFailed("it is not installed")
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            [program, "-c", "core.fsmonitor=", *arguments],
            cwd=folder,
            env=environment | _NO_FETCHING | {"LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise _GitFailed(error.strerror) from None
    if done.returncode not in (0, 1):
        raise _GitFailed(os.fsdecode(done.stderr).partition("\n")[0].removeprefix("fatal: "))
    return done


def _key(path: str) -> str:
    """Where names that differ in case or accents are one file, git's spelling may not be the disk's."""
    if sys.platform in ("darwin", "win32"):
        return unicodedata.normalize("NFC", os.path.normpath(path)).casefold()
    return path


def _listed_by_git(folder: Path) -> frozenset[str]:
    """The files that are tracked or not ignored, the nested repositories, and the folders above them."""
    done = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = done.stdout.split(b"\0")
    # Unreadable folders are listed, so that the walk reports them. Git names them from the top.
    if unreadable := _UNREADABLE_FOLDER.findall(done.stderr):
        prefix = _git(folder, "rev-parse", "--show-prefix").stdout.removesuffix(b"\n")
        names += [name.removeprefix(prefix) for name in unreadable]
    listed = set()
    for name in names:
        relative = os.fsdecode(name).rstrip("/")
        while relative and relative not in listed:
            listed.add(relative)
            relative = relative.rpartition("/")[0]
    return frozenset(_key(os.path.join(folder, relative)) for relative in listed)


def compile_patterns(lines: Iterable[str]) -> "GitIgnoreSpec":
    """Raises ValueError for a line that is no pattern."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except re.error as error:
        raise ValueError(str(error)) from None


def _is_pattern(line: str) -> bool:
    try:
        compile_patterns([line])
    except ValueError:
        return False
    return True


@dataclass(frozen=True)
class Patterns:
    """One ignore file, and the folder that its lines start from."""

    base: Path
    for_files: "GitIgnoreSpec"
    for_folders: "GitIgnoreSpec"

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        """Whether the path is ignored, or None if no line speaks of it."""
        spec = self.for_folders if is_folder else self.for_files
        return spec.check_file(path.relative_to(self.base).as_posix()).include


def _read_patterns(base: Path, name: str) -> tuple[Patterns, ...]:
    """As in git, a line that is no pattern matches nothing, and so does a file that is unreadable or a link."""
    path = base / name
    if not os.path.isfile(path) or os.path.islink(path):
        return ()
    try:
        lines = re.split(r"\r?\n", path.read_bytes().decode("utf-8-sig", errors="surrogateescape"))
    except OSError:
        return ()
    # As in git, each entry is judged by itself: to pathspec, `!*/` would also take back the files in a folder.
    for_files = [line for line in lines if not line.rstrip(" ").endswith("/")]
    for_folders = [re.sub(r"/ *$", "", line) for line in lines]
    specs = [compile_patterns(filter(_is_pattern, chosen)) for chosen in (for_files, for_folders)]
    return (Patterns(base, for_files=specs[0], for_folders=specs[1]),)


@dataclass(frozen=True)
class Ignores:
    """What holds in one folder. A walk must not enter a folder that is ignored."""

    listed: frozenset[str] = frozenset()
    """Never ignored."""
    patterns: tuple[Patterns, ...] | None = None
    """These decide the rest, the nearest last. With None, all the rest is ignored."""

    def covers(self, path: Path, is_folder: bool) -> bool:
        if _key(str(path)) in self.listed:
            return False
        if self.patterns is None:
            return True
        for patterns in reversed(self.patterns):
            verdict = patterns.verdict(path, is_folder)
            if verdict is not None:
                return verdict
        return False

    def entering(self, folder: Path) -> "Ignores":
        if self.patterns is None:
            return self
        return replace(self, patterns=self.patterns + _read_patterns(folder, ".gitignore"))


def top_of(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.exists(top / ".git")), None)


def _from_git(folder: Path, real: Path, top: Path) -> Ignores:
    listed = _listed_by_git(folder)
    if real != top:
        relative = f"./{real.relative_to(top).as_posix()}"
        if _git(top, "check-ignore", "--quiet", "--no-index", relative).returncode == 0:
            return Ignores(listed, patterns=())
    return Ignores(listed)


def _from_files(folder: Path) -> Ignores:
    top = top_of(folder) or folder
    ignores, parent = Ignores(patterns=_read_patterns(top, ".git/info/exclude")), top
    for part in folder.relative_to(top).parts:
        ignores = ignores.entering(parent)
        parent /= part
        if ignores.covers(parent, is_folder=True):
            return Ignores(patterns=())
    return ignores


def starting_at(folder: Path) -> tuple[Ignores, str | None]:
    """The rules for a walk, and why git could not give them. If the folder is ignored, only its own rules count."""
    real = Path(os.path.realpath(folder))
    top = top_of(real)
    if top is None:
        return _from_files(folder), None
    try:
        return _from_git(folder, real, top), None
    except _GitFailed as error:
        return _from_files(folder), str(error)
