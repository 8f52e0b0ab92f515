"""Each file's floor: `min-torch` and `min-python` in the nearest settings, else what its project declares."""

from collections.abc import Iterable
from pathlib import Path, PurePath

from packaging.version import Version

from codemods.findings import Floor
from codemods.project.bounds import Declared
from codemods.project.pyproject import settings_in, version_of
from codemods.wording import shown


class Floors:
    def __init__(self, root: Path) -> None:
        """Settings above `root` do not count."""
        self.declared = Declared()
        self.root = root
        self._set_by_folder: dict[PurePath, Floor] = {}

    def __call__(self, path: PurePath) -> Floor:
        chosen, declared = self._set_in(path.parent), self.declared.of(path)
        return Floor(chosen.torch or declared.torch.lowest, chosen.python or declared.python.lowest)

    def check_settings(self, paths: Iterable[PurePath]) -> None:
        """Raise UsageError now, and not in the middle of the analysis."""
        for path in paths:
            self._set_in(path.parent)

    def notes(self, paths: Iterable[PurePath], min_torch: Version | None) -> list[str]:
        """What could not be read, or had to be assumed, to find these files' floors."""
        notes = []
        for path in paths:
            bounds = self.declared.of(path)
            for problem in bounds.problems:
                notes.append(f"cannot read the requirements in {shown(problem.file)}: {problem.reason}")
            torch = bounds.torch
            if torch.assumed_because and torch.file and not (min_torch or self._set_in(path.parent).torch):
                notes.append(
                    f"{shown(torch.file)} is taken to allow torch {torch.lowest}, since it "
                    f"{torch.assumed_because}; --min-torch overrules that"
                )
        return list(dict.fromkeys(notes))

    def _set_in(self, folder: PurePath) -> Floor:
        if folder not in self._set_by_folder:
            is_top = folder in (self.root, folder.parent)
            outer = Floor() if is_top else self._set_in(folder.parent)
            own = _set_by(Path(folder))
            self._set_by_folder[folder] = Floor(own.torch or outer.torch, own.python or outer.python)
        return self._set_by_folder[folder]


def _set_by(folder: Path) -> Floor:
    table, pyproject = settings_in(folder), folder / "pyproject.toml"
    torch = version_of("min-torch", table.get("min-torch"), pyproject)
    return Floor(torch, version_of("min-python", table.get("min-python"), pyproject))
