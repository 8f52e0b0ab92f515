"""Writes a migration so that files that depend on each other change together or not at all."""

from collections.abc import Callable
from pathlib import Path, PurePath

from codemods.findings import SourceError
from codemods.migration import Migration
from codemods.wording import shown
from codemods.writing import signals
from codemods.writing.replacement import Replacement


class Transaction:
    """Unless `commit` is called, leaving the block puts every file back. Use it with signals held.

    What could not be written moves from the migration's changes and findings to its errors.
    """

    def __init__(self, migration: Migration, stop_if_asked: Callable[[], None]) -> None:
        self._migration, self._stop_if_asked = migration, stop_if_asked
        self._by_path = {
            path: Replacement(path, old, new) for path, (old, new) in sorted(migration.changed.items())
        }
        self.is_committed = False
        self.put_back: list[PurePath] = []
        self.edits_set_aside: dict[PurePath, Path] = {}

    def __enter__(self) -> "Transaction":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if not self.is_committed:
                self._undo(self.swapped)
        finally:
            for replacement in self._by_path.values():
                replacement.clean_up()
            self._forget_unwritten()

    @property
    def swapped(self) -> list[Replacement]:
        return [replacement for replacement in self._by_path.values() if replacement.is_swapped]

    def write(self) -> None:
        linked = self._migration.linked
        alone = self._by_path.keys() - {path for paths in linked for path in paths}
        for paths in sorted([*map(sorted, linked), *([path] for path in alone)]):
            self._write_together(paths)

    def commit(self) -> None:
        self._stop_if_asked()
        self.is_committed = True

    def _write_together(self, paths: list[PurePath]) -> None:
        errors = self._migration.errors
        group = [self._by_path[path] for path in paths if path in self._by_path]
        culprit = next((path for path in paths if path in errors), None) or self._swap_all(group)
        if culprit is None:
            for replacement in group:
                replacement.forget_bytecode()
            return
        self._undo([replacement for replacement in group if replacement.is_swapped])
        for replacement in group:
            replacement.clean_up()  # on a full disk, the next files can use the space
            errors.setdefault(
                replacement.path,
                f"left as it is, since it must change together with {shown(culprit)}, which could not",
            )

    def _swap_all(self, group: list[Replacement]) -> PurePath | None:
        """Gives the file that failed. The renames come last and back to back, which leaves a kill little room."""
        for step in (Replacement.stage, Replacement.check_unchanged, Replacement.swap):
            for replacement in group:
                self._stop_if_asked()
                try:
                    step(replacement)
                except SourceError as error:
                    self._migration.errors[replacement.path] = str(error)
                    return replacement.path
        return None

    def _undo(self, replacements: list[Replacement]) -> None:
        for replacement in replacements:
            try:
                edits = replacement.undo()
            except SourceError as error:
                self._migration.errors[replacement.path] = str(error)
                continue
            self.put_back.append(replacement.path)
            if edits is not None:
                self.edits_set_aside[replacement.path] = edits

    def _forget_unwritten(self) -> None:
        keep_changes_to({replacement.path for replacement in self.swapped}, self._migration)


def keep_changes_to(written: set[PurePath], migration: Migration) -> None:
    """Make the migration say what is on disk."""
    migration.changed = {path: change for path, change in migration.changed.items() if path in written}
    migration.torch_needed = {
        path: version for path, version in migration.torch_needed.items() if path in written
    }
    migration.linked = [paths for paths in migration.linked if paths <= written]
    migration.findings = [finding for finding in migration.findings if finding.path not in migration.errors]


def write_all(migration: Migration) -> None:
    """An interrupt leaves every file as it was."""
    with signals.held() as stop_if_asked, Transaction(migration, stop_if_asked) as transaction:
        transaction.write()
        transaction.commit()
