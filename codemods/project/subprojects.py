"""The settings that each folder can set for itself: `exclude` and the minimum versions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from packaging.version import Version

from codemods.project.ignores import compile_patterns
from codemods.project.settings import Settings, UsageError, from_table, parse_version, table_in
from codemods.wording import shown

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_FOLDER_KEYS = ("exclude", "min-torch", "min-python")
_PRINTING_KEYS = ("format", "show-kept")


class Excluded(NamedTuple):
    """The patterns of an `exclude` setting, and the folder that they are relative to."""

    base: Path
    patterns: "GitIgnoreSpec"

    def matches(self, path: Path, is_folder: bool) -> bool:
        if path == self.base or not path.is_relative_to(self.base):
            return False
        ending = "/" if is_folder else ""
        return self.patterns.match_file(path.relative_to(self.base).as_posix() + ending)


def parse_exclude(lines: list[str], base: Path, setting: str) -> list[Excluded]:
    try:
        return [Excluded(base, compile_patterns(lines))] if lines else []
    except ValueError as error:
        raise UsageError(f"{setting} takes patterns in .gitignore syntax: {error}.") from None


class FolderSettings(NamedTuple):
    excluded: tuple[Excluded, ...] = ()
    min_torch: Version | None = None
    min_python: Version | None = None


class Subprojects:
    """Reads the settings tables in `root` and below it. Tables above `root` do not count."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._tables: dict[Path, dict[str, Any]] = {}
        self._settings: dict[Path, FolderSettings] = {}

    def settings_in(self, folder: Path) -> FolderSettings:
        """Return a folder's own settings, together with those that it inherits."""
        if folder not in self._settings:
            is_top = folder in (self.root, folder.parent)
            inherited = FolderSettings() if is_top else self.settings_in(folder.parent)
            self._settings[folder] = self._read(folder, inherited)
        return self._settings[folder]

    def _read(self, folder: Path, inherited: FolderSettings) -> FolderSettings:
        table = table_in(folder)
        if not table:
            return inherited
        self._tables[folder] = table
        own = from_table({key: table[key] for key in _FOLDER_KEYS if key in table}, folder)
        file = folder / "pyproject.toml"
        # The root's patterns are in the run's settings, where the command line may add exceptions to them.
        lines = [] if folder == self.root else own.exclude
        return FolderSettings(
            (*inherited.excluded, *parse_exclude(lines, folder, f"{file}: exclude")),
            parse_version(own.min_torch, f"{file}: min-torch") or inherited.min_torch,
            parse_version(own.min_python, f"{file}: min-python") or inherited.min_python,
        )

    def notes(self, settings: Settings) -> list[str]:
        """Name the settings that the subprojects read so far have, but that this run does not use."""
        used = msgspec.to_builtins(settings)
        notes = []
        for folder, table in self._tables.items():
            keys = [key for key in table if key not in _FOLDER_KEYS + _PRINTING_KEYS]
            unused = ", ".join(repr(key) for key in keys if table[key] != used.get(key))
            if unused and folder != self.root:
                notes.append(
                    f"{shown(folder / 'pyproject.toml')} sets {unused}, which this run does not use. "
                    f"To use the settings of that file, run the migrator on {shown(folder)} alone."
                )
        return notes
