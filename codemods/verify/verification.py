"""What came of `--verify`, and how that is said."""

import signal
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePath
from typing import Any

from codemods.verify.trial import Trial
from codemods.wording import counted, shown


class Outcome(Enum):
    PASSED = "passed"
    FAILED_UNDER_SHIM = "failed_under_shim"
    NOT_MIGRATED = "not_migrated"
    FAILED_WITHOUT_SHIM = "failed_without_shim"
    UNDONE_BY_COMMAND = "undone_by_command"
    INTERRUPTED = "interrupted"


def _ending(trial: Trial) -> str:
    return f"killed by signal {-trial.status}" if trial.status < 0 else f"exit status {trial.status}"


def _named(paths: list[PurePath]) -> str:
    return ", ".join(map(shown, paths))


@dataclass
class Verification:
    command: str
    outcome: Outcome = Outcome.INTERRUPTED
    under_shim: Trial | None = None
    without_shim: Trial | None = None
    was_analysed: bool = False
    signal_number: int | None = None
    put_back: list[PurePath] = field(default_factory=list)
    not_put_back: list[PurePath] = field(default_factory=list)
    edited: list[PurePath] = field(default_factory=list)
    """Rewritten files that changed again while the command ran."""
    edits_set_aside: dict[PurePath, PurePath] = field(default_factory=dict)

    @property
    def failure_status(self) -> int | None:
        if self.outcome is Outcome.PASSED:
            return None
        if self.signal_number == signal.SIGINT:
            return 130
        if self.not_put_back or self.outcome in (Outcome.FAILED_UNDER_SHIM, Outcome.NOT_MIGRATED):
            return 2
        return 1

    def _verdict(self) -> str:
        command = f"`{self.command}`"
        if self.outcome is Outcome.PASSED:
            if self.without_shim and self.without_shim.torch_patched:
                return f"{command} passes, but it turns the shim on itself: take that out, and verify again."
            if self.under_shim and not self.under_shim.shim_loaded:
                return f"Verified: {command} passes without the shim."
            return f"Verified: {command} passes under the shim, and now without it."
        if self.outcome is Outcome.FAILED_UNDER_SHIM and self.under_shim:
            when = "under the shim" if self.under_shim.shim_loaded else "before the rewrite"
            cause = f"{command} fails {when} ({_ending(self.under_shim)})"
        elif self.outcome is Outcome.FAILED_WITHOUT_SHIM and self.without_shim:
            cause = f"{command} fails without the shim ({_ending(self.without_shim)})"
        elif self.outcome is Outcome.NOT_MIGRATED:
            cause = "some files could not be processed; fix them, or pass --exclude"
        elif self.outcome is Outcome.UNDONE_BY_COMMAND:
            cause = f"{command} writes the old code back; migrate what generates it, or pass --exclude"
        else:
            cause = "the run was interrupted"
        return f"Not verified: {cause}. {self._state_of_files()}"

    def _state_of_files(self) -> str:
        if self.not_put_back:
            return f"Could not put back {_named(self.not_put_back)}."
        if self.put_back:
            return f"Put {counted(len(self.put_back), 'file')} back, so nothing is changed."
        return "Nothing was written."

    def _doubt(self) -> str | None:
        trial = self.under_shim
        if trial is None:
            return None
        if not trial.python_ran:
            return (
                "The shim never loaded: the command started no Python, or one that does not get our PYTHONPATH "
                "(it is replaced, or hidden by -E, -I, tox or a container)."
            )
        if not trial.shim_loaded:
            return "The shim never loaded: the command's Python has no opscope. Install it there."
        if trial.status == 0 and not trial.uses:
            return "No old use ran under the shim, so the command may not reach the code that is migrated."
        return None

    def sentences(self) -> list[str]:
        said = [self._doubt()]
        if self.edited:
            said.append(f"Changed again while the command ran: {_named(self.edited)}.")
        for path, copy in self.edits_set_aside.items():
            said.append(f"The edited version of {shown(path)} is kept as {shown(copy)}.")
        return [sentence for sentence in (*said, self._verdict()) if sentence]

    def as_json(self) -> dict[str, Any]:
        before, after = self.under_shim, self.without_shim
        return {
            "command": self.command,
            "outcome": self.outcome.value,
            "status_under_shim": before.status if before else None,
            "status_without_shim": after.status if after else None,
            "shim_loaded": before.shim_loaded if before else None,
            "old_uses": len(before.uses) if before else None,
            "shim_stayed_on": after.torch_patched if after else None,
            "put_back": list(map(shown, self.put_back)),
            "edited": list(map(shown, self.edited)),
            "message": " ".join(self.sentences()),
        }
