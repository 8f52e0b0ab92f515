"""What the rewritten code needs in order to run, and which of the project's own caps rule that out."""

import re
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from codemods.findings import OLDEST_FOR_OPSCOPE, OLDEST_PYTHON_FOR_OPSCOPE
from codemods.migration import Migration

_IMPORTS_OPSCOPE = re.compile(rb"(?:import|from) opscope|[\"']opscope(?:_compat)?[.\"']")


@dataclass(frozen=True)
class Needs:
    opscope: bool = False
    torch: Version | None = None
    python: Version | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "opscope": self.opscope,
            "torch": str(self.torch) if self.torch else None,
            "python": str(self.python) if self.python else None,
        }

    def sentences(self) -> list[str]:
        said = []
        if self.opscope:
            said.append("Add opscope to the project's dependencies: the new code imports it.")
        versions = {"torch": self.torch, "Python": self.python}
        needed = [f"{name} {version} or newer" for name, version in versions.items() if version]
        if needed:
            said.append(f"The new code needs {' and '.join(needed)}.")
        return said


def _needs_of_file(old: bytes, new: bytes, torch: Version | None) -> Needs:
    if _IMPORTS_OPSCOPE.search(old) or not _IMPORTS_OPSCOPE.search(new):
        return Needs(torch=torch)
    oldest = Version(OLDEST_FOR_OPSCOPE)
    return Needs(opscope=True, torch=max(oldest, torch or oldest), python=Version(OLDEST_PYTHON_FOR_OPSCOPE))


def needs_of(migration: Migration) -> Needs:
    by_file = {
        path: _needs_of_file(old, new, migration.torch_needed.get(path))
        for path, (old, new) in migration.changed.items()
    }
    return Needs(
        opscope=any(needs.opscope for needs in by_file.values()),
        torch=max((needs.torch for needs in by_file.values() if needs.torch), default=None),
        python=max((needs.python for needs in by_file.values() if needs.python), default=None),
    )
