"""What the rewritten code needs in order to run, and which of the project's own caps rule that out."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, NamedTuple

from packaging.version import Version

from codemods.findings import OLDEST_FOR_OPSCOPE, OLDEST_PYTHON_FOR_OPSCOPE
from codemods.known import NEWEST_TORCH
from codemods.migration import Migration
from codemods.project.bounds import Bounds, Declared
from codemods.wording import shown

_IMPORTS_OPSCOPE = re.compile(rb"(?:import|from) opscope|[\"']opscope(?:_compat)?[.\"']")


class Cap(NamedTuple):
    package: str
    specifier: str
    file: PurePath
    excludes_needed: bool

    def as_json(self) -> dict[str, Any]:
        return {
            "package": self.package,
            "cap": self.specifier,
            "file": shown(self.file),
            "excludes_needed": self.excludes_needed,
        }

    def sentence(self) -> str:
        fact = f"{shown(self.file)} caps {self.package} at {self.specifier}"
        return (
            f"{fact}, which rules out what the new code needs: raise it."
            if self.excludes_needed
            else f"{fact}."
        )


@dataclass(frozen=True)
class Needs:
    opscope: bool = False
    torch: Version | None = None
    python: Version | None = None
    caps: tuple[Cap, ...] = ()
    projects: "tuple[tuple[PurePath, Needs], ...]" = ()
    """Each changed project's own needs, where these differ."""

    def as_json(self) -> dict[str, Any]:
        whole = self._requirements() | {"caps": [cap.as_json() for cap in self.caps]}
        projects = [{"path": shown(folder), **needs._requirements()} for folder, needs in self.projects]
        return whole | {"projects": projects} if projects else whole

    def _requirements(self) -> dict[str, Any]:
        return {
            "opscope": self.opscope,
            "torch": str(self.torch) if self.torch else None,
            "python": str(self.python) if self.python else None,
        }

    def sentences(self) -> list[str]:
        said = self._sentences_about("the project", "The new code") if not self.projects else []
        for folder, needs in self.projects:
            name = "the top project" if shown(folder) == "." else shown(folder)
            said += needs._sentences_about(name, f"In {name}, the new code")
        return said + [cap.sentence() for cap in self.caps]

    def _sentences_about(self, project: str, code: str) -> list[str]:
        said = []
        if self.opscope:
            said.append(f"Add opscope to {project}'s dependencies: the new code imports it.")
        versions = {"torch": self.torch, "Python": self.python}
        needed = [f"{name} {version} or newer" for name, version in versions.items() if version]
        if needed:
            said.append(f"{code} needs {' and '.join(needed)}.")
        return said


def _needs_of_file(old: bytes, new: bytes, torch: Version | None) -> Needs:
    if _IMPORTS_OPSCOPE.search(old) or not _IMPORTS_OPSCOPE.search(new):
        return Needs(torch=torch)
    oldest = Version(OLDEST_FOR_OPSCOPE)
    return Needs(opscope=True, torch=max(oldest, torch or oldest), python=Version(OLDEST_PYTHON_FOR_OPSCOPE))


def _caps_on(needs: Needs, bounds: Bounds) -> list[Cap]:
    caps = []
    for package, needed, allowed in (
        ("torch", needs.torch, bounds.torch),
        ("python", needs.python, bounds.python),
    ):
        excludes_needed = needed is not None and not allowed.reaches(needed)
        excludes_newest = package == "torch" and not allowed.reaches(Version(NEWEST_TORCH))
        if allowed.cap and allowed.cap_file and (excludes_needed or excludes_newest):
            caps.append(Cap(package, allowed.cap, allowed.cap_file, excludes_needed))
    return caps


def _declared_caps(by_file: dict[PurePath, Needs], declared: Declared) -> tuple[Cap, ...]:
    caps = {cap for path, needs in by_file.items() for cap in _caps_on(needs, declared.of(path))}
    # A cap that is in the way of one file is not also listed as harmless.
    return tuple(
        sorted(cap for cap in caps if cap.excludes_needed or cap._replace(excludes_needed=True) not in caps)
    )


def _together(all_needs: list[Needs]) -> Needs:
    return Needs(
        opscope=any(needs.opscope for needs in all_needs),
        torch=max((needs.torch for needs in all_needs if needs.torch), default=None),
        python=max((needs.python for needs in all_needs if needs.python), default=None),
    )


def _by_project(by_file: dict[PurePath, Needs], declared: Declared) -> tuple[tuple[PurePath, Needs], ...]:
    grouped: dict[PurePath, list[Needs]] = defaultdict(list)
    for path, needs in by_file.items():
        grouped[declared.project_of(path) or PurePath()].append(needs)
    projects = tuple((folder, _together(grouped[folder])) for folder in sorted(grouped))
    return projects if len({needs for _, needs in projects}) > 1 else ()


def needs_of(migration: Migration, declared: Declared | None = None) -> Needs:
    by_file = {
        path: _needs_of_file(old, new, migration.torch_needed.get(path))
        for path, (old, new) in migration.changed.items()
    }
    whole = _together(list(by_file.values()))
    if declared is None:
        return whole
    return replace(whole, caps=_declared_caps(by_file, declared), projects=_by_project(by_file, declared))
