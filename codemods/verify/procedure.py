"""`--verify COMMAND`: a project ends up migrated and tested, or as it was."""

import sys
from collections.abc import Callable

from codemods.migration import Migration
from codemods.verify import trial
from codemods.verify.verification import Outcome, Verification
from codemods.writing import signals
from codemods.writing.transaction import Transaction, keep_changes_to
from opscope_compat.usage import Use


class Verifier:
    def __init__(self, command: str, output: int | None) -> None:
        """`output` is the descriptor for the command's standard output, if not ours."""
        self._output = output
        self.verification = Verification(command)
        self.migration = Migration()
        """Its changes are those that stayed on disk."""

    def run(self, plan: Callable[[tuple[Use, ...]], Migration]) -> None:
        try:
            self.verification.outcome = self._outcome(plan)
        except KeyboardInterrupt as interrupt:
            self.verification.signal_number = signals.number_of(interrupt)

    def _outcome(self, plan: Callable[[tuple[Use, ...]], Migration]) -> Outcome:
        with signals.held() as stop_if_asked:
            before = self._try(stop_if_asked, under_shim=True)
            self.verification.under_shim = before
        if before.status != 0:
            return Outcome.FAILED_UNDER_SHIM
        migration = plan(before.uses)
        with signals.held() as stop_if_asked:
            self.migration = migration
            self.verification.was_analysed = True
            if migration.errors:
                keep_changes_to(set(), migration)
                return Outcome.NOT_MIGRATED
            transaction = Transaction(migration, stop_if_asked)
            try:
                with transaction:
                    return self._write_and_test(transaction, stop_if_asked)
            finally:
                self.verification.put_back = transaction.put_back
                self.verification.edits_set_aside.update(transaction.edits_set_aside)
                if not transaction.is_committed:
                    self.verification.not_put_back = list(migration.changed)

    def _write_and_test(self, transaction: Transaction, stop_if_asked: Callable[[], None]) -> Outcome:
        transaction.write()
        if self.migration.errors:
            return Outcome.NOT_MIGRATED
        after = self._try(stop_if_asked, under_shim=False)
        self.verification.without_shim = after
        edited = [replacement for replacement in transaction.swapped if not replacement.is_as_written]
        self.verification.edited = [replacement.path for replacement in edited]
        if any(replacement.is_as_before for replacement in edited):
            return Outcome.UNDONE_BY_COMMAND
        if after.status != 0:
            return Outcome.FAILED_WITHOUT_SHIM
        transaction.commit()
        return Outcome.PASSED

    def _try(self, stop_if_asked: Callable[[], None], under_shim: bool) -> trial.Trial:
        command = self.verification.command
        print(f"Running {'under' if under_shim else 'without'} the shim: {command}", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        return trial.run(command, under_shim, self._output, stop_if_asked)
