"""Works out what the rewritten code needs to run, and which of the project's upper bounds do not allow that."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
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
    """An upper bound that a project declares. The fields are the keys in the JSON output."""

    package: str
    cap: str
    file: str
    excludes_needed: bool

    def sentence(self) -> str:
        fact = f"{self.file} limits {self.package} to {self.cap}."
        return (
            f"{fact} The new code needs a newer version, so raise this limit."
            if self.excludes_needed
            else fact
        )


class Needs(NamedTuple):
    opscope: bool = False
    torch: Version | None = None
    python: Version | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "opscope": self.opscope,
            "torch": str(self.torch) if self.torch else None,
            "python": str(self.python) if self.python else None,
        }

    def sentences(self, project: str, code: str) -> Iterator[str]:
        if self.opscope:
            yield f"Add opscope to {project}'s dependencies, because the new code imports it."
        versions = {"torch": self.torch, "Python": self.python}
        needed = [f"{name} {version} or newer" for name, version in versions.items() if version]
        if needed:
            yield f"{code} needs {' and '.join(needed)}."


class MigrationNeeds:
    """The needs of all changed files together, and of each project if they differ."""

    def __init__(self, migration: Migration, declared: Declared) -> None:
        by_project = defaultdict(list)
        caps: set[Cap] = set()
        for path, (old, new) in migration.changed.items():
            needs = _needs_of_file(old, new, migration.torch_needed.get(path))
            by_project[declared.project_of(path) or PurePath()].append(needs)
            caps.update(_caps_on(needs, declared.of(path)))
        projects = {shown(folder): _together(by_project[folder]) for folder in sorted(by_project)}
        self.total = _together(projects.values())
        self._projects = projects if len(set(projects.values())) > 1 else {}
        # A cap that is too low for one file is not also listed as harmless for another.
        harmless_twins = {cap._replace(excludes_needed=False) for cap in caps if cap.excludes_needed}
        self._caps = sorted(caps - harmless_twins)

    def as_json(self) -> dict[str, Any]:
        result = self.total.as_json() | {"caps": [cap._asdict() for cap in self._caps]}
        if self._projects:
            result["projects"] = [{"path": name, **needs.as_json()} for name, needs in self._projects.items()]
        return result

    def sentences(self) -> Iterator[str]:
        if not self._projects:
            yield from self.total.sentences("the project", "The new code")
        for folder, needs in self._projects.items():
            name = "the top project" if folder == "." else folder
            yield from needs.sentences(name, f"In {name}, the new code")
        yield from map(Cap.sentence, self._caps)


def _needs_of_file(old: bytes, new: bytes, torch: Version | None) -> Needs:
    if _IMPORTS_OPSCOPE.search(old) or not _IMPORTS_OPSCOPE.search(new):
        return Needs(torch=torch)
    oldest = Version(OLDEST_FOR_OPSCOPE)
    return Needs(opscope=True, torch=max(oldest, torch or oldest), python=Version(OLDEST_PYTHON_FOR_OPSCOPE))


def _caps_on(needs: Needs, bounds: Bounds) -> Iterator[Cap]:
    for package, needed, allowed in (
        ("torch", needs.torch, bounds.torch),
        ("python", needs.python, bounds.python),
    ):
        excludes_needed = needed is not None and not allowed.reaches(needed)
        excludes_newest = package == "torch" and not allowed.reaches(Version(NEWEST_TORCH))
        if allowed.cap and allowed.cap_file and (excludes_needed or excludes_newest):
            yield Cap(package, allowed.cap, shown(allowed.cap_file), excludes_needed)


def _together(all_needs: Collection[Needs]) -> Needs:
    return Needs(
        opscope=any(needs.opscope for needs in all_needs),
        torch=max((needs.torch for needs in all_needs if needs.torch), default=None),
        python=max((needs.python for needs in all_needs if needs.python), default=None),
    )
