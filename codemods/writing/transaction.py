"""Writes a migration so that files that depend on each other change together or not at all."""

from collections.abc import Callable
from pathlib import Path, PurePath

from codemods.findings import SourceError
from codemods.migration import Migration, held_back_by
from codemods.wording import shown
from codemods.writing import signals
from codemods.writing.replacement import Replacement


class Transaction:
    """Leaving the block puts every file back, unless `commit` was called. Use this inside `signals.held()`.

    A file that could not be written moves from the migration's changes and findings to its errors.
    """

    def __init__(self, migration: Migration, stop_if_asked: Callable[[], None]) -> None:
        self._migration = migration
        self._stop_if_asked = stop_if_asked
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
            keep_changes_to({replacement.path for replacement in self.swapped}, self._migration)

    @property
    def swapped(self) -> list[Replacement]:
        return [replacement for replacement in self._by_path.values() if replacement.is_swapped]

    def write(self) -> None:
        groups = [sorted(paths) for paths in self._migration.linked]
        linked = {path for paths in groups for path in paths}
        groups += [[path] for path in self._by_path if path not in linked]
        for paths in sorted(groups):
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
            errors.setdefault(replacement.path, held_back_by(shown(culprit)))

    def _swap_all(self, group: list[Replacement]) -> PurePath | None:
        """Return the file that failed, if any. All renames come last, so that a kill is unlikely to split them."""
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


def keep_changes_to(written: set[PurePath], migration: Migration) -> None:
    """Remove from the migration all changes that are not on disk."""
    migration.changed = {path: change for path, change in migration.changed.items() if path in written}
    migration.torch_needed = {
        path: version for path, version in migration.torch_needed.items() if path in written
    }
    migration.linked = [paths for paths in migration.linked if paths <= written]
    migration.findings = [finding for finding in migration.findings if finding.path not in migration.errors]


def write_all(migration: Migration) -> None:
    """Write the migration. After an interrupt, every file is as it was."""
    with signals.held() as stop_if_asked, Transaction(migration, stop_if_asked) as transaction:
        transaction.write()
        transaction.commit()
