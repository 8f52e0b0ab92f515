"""The torch and Python versions that each file's own project declares.

Where declarations disagree the lowest counts, since output that runs on it runs on the others too.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from packaging.specifiers import Specifier
from packaging.version import Version

from codemods.findings import OLDEST_FOR_OPSCOPE, OLDEST_PYTHON_FOR_OPSCOPE, Floor
from codemods.project.requirements.folders import Folders
from codemods.project.requirements.reader import Problem, Reader
from codemods.project.requirements.specifiers import PYTHON, TORCH, Declaration, first_excluded

_NEW = {TORCH: Version(OLDEST_FOR_OPSCOPE), PYTHON: Version(OLDEST_PYTHON_FOR_OPSCOPE)}
_ASSUMED = {TORCH: (Version("1.8"), Version("1.0")), PYTHON: (Version("3.8"), Version("3.6"), Version("2.7"))}
"""The floor under an old cap that has no lower bound: the first of these that the cap allows."""
_OLD_TORCH = _ASSUMED[TORCH][0]
_OLDEST_PYTHON_OF_NEW_TORCH = Version("3.8")
_REPOSITORY_MARKS = (".git", ".hg")
_PROJECT_MARKS = ("pyproject.toml", "setup.py", *_REPOSITORY_MARKS)


@dataclass(frozen=True)
class Range:
    lowest: Version | None = None
    cap: str | None = None
    """The tightest upper bound as pip writes it, such as `<2` or `==1.12.1`."""
    file: Path | None = None
    """Where `lowest` comes from, or else the cap. None if nothing is declared."""
    cap_file: Path | None = None
    assumed_because: str | None = None
    """Set if `lowest` is not written in `file`, but follows from it."""

    def reaches(self, version: Version) -> bool:
        """Whether the cap lets `version` in."""
        return self.cap is None or version < first_excluded(Specifier(self.cap))


@dataclass(frozen=True)
class Bounds:
    torch: Range = Range()
    python: Range = Range()
    problems: tuple[Problem, ...] = ()
    """Files that might have changed these bounds, and could not be read. The user must be told."""

    @property
    def floor(self) -> Floor:
        return Floor(self.torch.lowest, self.python.lowest)


class Declared:
    """Reads a folder only when a file in or below it is asked about, and only once."""

    def __init__(self) -> None:
        self._folders = Folders()
        self._written: dict[Path, Bounds] = {}
        self._bounds: dict[Path, Bounds] = {}

    def of(self, path: PurePath) -> Bounds:
        """`path` is a folder, or a file that need not exist."""
        absolute = Path(os.path.abspath(path))
        if absolute not in self._bounds:
            self._bounds[absolute] = self._nearest(absolute)
        return self._bounds[absolute]

    def project_of(self, file: PurePath) -> Path | None:
        """The nearest folder that declares a bound, or is the top of a package or a repository."""
        for folder in Path(os.path.abspath(file)).parents:
            own = self._written_in(folder)
            if (
                own.torch.file
                or own.python.file
                or any(os.path.lexists(folder / name) for name in _PROJECT_MARKS)
            ):
                return folder
        return None

    def _nearest(self, start: Path) -> Bounds:
        torch, python = Range(), Range()
        problems: list[Problem] = []
        python_is_nearer = False
        for place in (start, *start.parents):
            own = self._written_in(place)
            python_is_nearer |= python.lowest is not None and torch.lowest is None
            torch, python = _inheriting(torch, own.torch), _inheriting(python, own.python)
            problems += own.problems
            is_top = any(os.path.lexists(place / name) for name in _REPOSITORY_MARKS)
            if is_top or (torch.lowest and python.lowest):
                break
        is_open = torch.lowest is None or (python_is_nearer and not _is_old(torch))
        if is_open and python.lowest is not None and python.lowest < _OLDEST_PYTHON_OF_NEW_TORCH:
            reason = f"it supports Python {python.lowest}, which torch {OLDEST_FOR_OPSCOPE} does not"
            torch = replace(torch, lowest=_OLD_TORCH, file=python.file, assumed_because=reason)
        return Bounds(torch, python, tuple(dict.fromkeys(problems)))

    def _read(self, place: Path) -> Reader:
        if not os.path.isfile(place):
            return self._folders.read(place)
        reader = Reader()
        reader.read(place, Reader.notebook if place.suffix.lower() == ".ipynb" else Reader.script)
        return reader

    def _written_in(self, place: Path) -> Bounds:
        """In a folder's files, or in a script or notebook itself."""
        if place not in self._written:
            reader = self._read(place)
            torch, python = _combined(TORCH, reader.declarations), _combined(PYTHON, reader.declarations)
            unread = next((problem.file for problem in reader.problems if problem.names_torch), None)
            if unread is not None and not _is_old(torch):
                reason = "it names torch, and cannot be read"
                torch = replace(torch, lowest=_OLD_TORCH, file=unread, assumed_because=reason)
            self._written[place] = Bounds(torch, python, tuple(reader.problems))
        return self._written[place]


def _is_old(torch: Range) -> bool:
    return torch.lowest is not None and torch.lowest < _NEW[TORCH]


def _inheriting(inner: Range, outer: Range) -> Range:
    """An outer project speaks where the inner one gives no lower bound."""
    if inner.lowest is not None:
        return inner
    if inner.cap is None:
        return outer
    if outer.lowest is None or not inner.reaches(outer.lowest):
        return inner
    return replace(outer, cap=inner.cap, cap_file=inner.cap_file)


def _combined(package: str, declarations: list[Declaration]) -> Range:
    """What the files of one folder say together."""
    bounded = [one for one in declarations if one.package == package and (one.lowest or one.cap)]
    # An extra can only narrow what its own file always requires.
    settled = {one.file for one in bounded if one.lowest and not one.is_conditional}
    counted = [one for one in bounded if not (one.is_conditional and one.file in settled)]
    floors = [(one.lowest, one.file) for one in counted if one.lowest]
    lowest, file = min(floors, key=lambda floor: floor[0], default=(None, None))

    found = Range(lowest, file=file)
    always = [one for one in counted if not one.is_conditional]
    if caps := _caps(always or counted):
        if always:
            found = replace(found, cap=str(caps[0][0]), cap_file=caps[0][1])
        elif len(caps) == len(counted):  # alternatives, so the widest holds
            found = replace(found, cap=str(caps[-1][0]), cap_file=caps[-1][1])

    for cap, cap_file in _caps(counted)[:1]:
        limit = first_excluded(cap)
        if limit <= _NEW[package] and (lowest is None or lowest >= limit):
            assumed = next((one for one in _ASSUMED[package] if one < limit), _ASSUMED[package][-1])
            reason = f"it asks for {package}{cap}, with no lower bound"
            found = replace(found, lowest=assumed, file=cap_file, assumed_because=reason)
    return replace(found, file=found.file or found.cap_file)


def _caps(declarations: list[Declaration]) -> list[tuple[Specifier, Path]]:
    """The tightest first."""
    caps = [(one.cap, one.file) for one in declarations if one.cap]
    return sorted(caps, key=lambda cap: first_excluded(cap[0]))
