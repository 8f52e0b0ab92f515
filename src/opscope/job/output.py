"""Saves a process's profile, and prints its table and its first findings."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.causes.explain import Explainer
from opscope.formats import saved
from opscope.formats.table import one_line
from opscope.job.settings import Settings
from opscope.results.explanation import Explanation
from opscope.results.profile import Profile
from opscope.trace.trace import Trace

_FINDINGS_SHOWN = 3


def say(message: str) -> None:
    with suppress(OSError, ValueError):  # After SIGHUP, there may be no terminal.
        print(f"opscope: {one_line(message)}", file=sys.stderr, flush=True)


def _first_findings(trace: Trace, path: Path | None) -> str:
    """Return the findings as text. A program without steps gets none, because it is mostly start-up."""
    steps, explainer = Steps(Timetable(trace)), Explainer()
    if len(steps) < 2:
        return ""
    explainer.add_steps(steps)
    text = Explanation(explainer).findings_as_text(_FINDINGS_SHOWN)
    if text and path:
        saved_in = path if trace.info.rank is None else path.parent
        text += f"To see all findings, run: opscope explain {one_line(shlex.quote(str(saved_in)))}\n"
    return f"\nWhy the steps are slow:\n{text}" if text else ""


class Output:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path: Path | None = None

    def _path_for(self, trace: Trace) -> Path:
        settings, output = self._settings, Path(self._settings.output)
        if not settings.is_root:
            return output / f"child-{os.getpid()}.opscope"
        if not settings.is_folder:
            return output
        is_named_by_rank = trace.info.rank is not None or not settings.children
        return output / (f"rank{trace.info.rank or 0}.opscope" if is_named_by_rank else "main.opscope")

    def save(self, trace: Trace, is_announced: bool = True) -> None:
        if not self._settings.is_root and not len(trace.spans):
            return
        self._path = self._path or self._path_for(trace)
        self._write(trace, self._path, is_announced and self._settings.is_root)

    def save_unfinished(self, trace: Trace | None) -> None:
        """Save the failed step under a name that a report of the folder skips, or remove an earlier run's."""
        if self._path is not None:
            path = self._path.with_name(f"{self._path.name}.unfinished")
            if trace is None:
                with suppress(OSError):
                    path.unlink(missing_ok=True)
            else:
                self._write(trace, path, self._settings.is_root)

    @staticmethod
    def _write(trace: Trace, path: Path, is_announced: bool) -> None:
        """Write the file. An error is only printed, because a full disk must not end the program."""
        try:
            saved.save(trace, path)
        except TimeoutError:  # This more likely comes from the program's own alarm than from the disk.
            raise
        except OSError as error:
            say(f"error: The profile was not saved. {error}")
        else:
            if is_announced:
                say(f"{path} was saved.")

    def print_table(self, trace: Trace) -> None:
        if self._settings.is_root and not trace.info.rank:
            text = Profile(trace).report(row_limit=self._settings.limit)
            text += _first_findings(trace, self._path)
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            with suppress(OSError, ValueError):
                print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)

    def finish_without_torch(self) -> None:
        say("The program never imported torch, so the profile is empty.")
        self.save(Trace())
        self.print_table(Trace())
