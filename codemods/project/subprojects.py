"""The `[tool.opscope.migrate]` tables below the one that a run takes its settings from."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from codemods.project.ignores import compile_patterns
from codemods.project.pyproject import VERSION_SETTINGS, UsageError, settings_in
from codemods.wording import shown

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_OWN_TO_EACH = ("exclude", *VERSION_SETTINGS)
_ONLY_ABOUT_PRINTING = ("format", "show-kept")


class Subprojects:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._tables: dict[Path, dict[str, Any]] = {}
        self._excluded: dict[Path, list[tuple[Path, GitIgnoreSpec]]] = {root: []}

    def exclude(self, path: Path, is_folder: bool) -> bool:
        ending = "/" if is_folder else ""
        return any(
            patterns.match_file(path.relative_to(base).as_posix() + ending)
            for base, patterns in self._patterns_in(path.parent)
        )

    def notes(self, arguments: argparse.Namespace) -> list[str]:
        """The settings of the subprojects met so far that this run does not follow."""
        notes = []
        for folder, table in self._tables.items():
            unused = [
                key
                for key, value in table.items()
                if key not in _OWN_TO_EACH + _ONLY_ABOUT_PRINTING
                and value != getattr(arguments, key.replace("-", "_"), None)
            ]
            if unused:
                notes.append(
                    f"{shown(folder / 'pyproject.toml')} sets {', '.join(unused)}, "
                    f"which counts only in a run on {shown(folder)} alone"
                )
        return notes

    def _patterns_in(self, folder: Path) -> "list[tuple[Path, GitIgnoreSpec]]":
        if folder not in self._excluded:
            if not folder.is_relative_to(self._root):
                return []
            self._excluded[folder] = self._patterns_in(folder.parent) + self._own_patterns(folder)
        return self._excluded[folder]

    def _own_patterns(self, folder: Path) -> "list[tuple[Path, GitIgnoreSpec]]":
        table = self._tables[folder] = settings_in(folder)
        lines = table.get("exclude", [])
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise UsageError(f"{folder / 'pyproject.toml'}: exclude must be a list of strings")
        try:
            return [(folder, compile_patterns(lines))] if lines else []
        except ValueError as error:
            raise UsageError(
                f"{folder / 'pyproject.toml'}: exclude takes .gitignore syntax: {error}"
            ) from None
