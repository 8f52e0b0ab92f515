"""Saves a process's profile, and prints what the run has shown."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from opscope.formats import journal, saved
from opscope.formats.table import one_line
from opscope.job import console, resources
from opscope.job.console import say
from opscope.job.monitor import Monitor
from opscope.job.own_imports import OwnImports
from opscope.job.profile_files import ProfileFile, earlier_mode, unfinished_of
from opscope.job.record import last_events
from opscope.job.settings import Settings
from opscope.results.profile import Profile
from opscope.trace.trace import Trace

_FINDINGS_SHOWN = 3
_USUAL_MODE = 0o666
_EVENTS_EXPLAINED = 1_000_000
"""To explain more would delay the end of the job, and could use up its memory."""


def _how_to_see_more(trace: Trace, path: Path) -> str:
    saved_in = one_line(shlex.quote(str(path if trace.info.rank is None else path.parent)))
    return f"For more, run: opscope explain {saved_in}\n"


def _last_screen(trace: Trace, path: Path, op_rows: int, is_out_of_memory: bool) -> str:
    """Return the largest findings, then where the time goes, and then the top ops."""
    if is_out_of_memory:  # Nothing else matters now, and there may be no memory to compute more.
        explanation = Profile(Trace(info=trace.info)).explain()
        return f"\n{explanation.findings_as_text()}\n{explanation.account_as_text()}{_how_to_see_more(trace, path)}"
    profile = Profile(trace)
    ops = profile.report(row_limit=op_rows)
    if not len(trace):
        return ops
    extent = ""
    if len(trace) > 2 * _EVENTS_EXPLAINED:
        profile = Profile(last_events(trace, _EVENTS_EXPLAINED))
        extent = "The findings and the lines are for only the last million events.\n"
    explanation = profile.explain()
    findings = explanation.findings_as_text(_FINDINGS_SHOWN)
    if explanation and not trace.info.has_failed:
        findings = f"Why the steps are slow:\n{findings}"
    return f"\n{findings}\n{explanation.account_as_text()}{extent}\n{ops}{_how_to_see_more(trace, path)}"


class Output:
    def __init__(self, settings: Settings, imports: OwnImports, monitor: Monitor | None = None) -> None:
        self._monitor = monitor
        self._settings = settings
        self._imports = imports
        self._file: ProfileFile | None = None
        self._pieces_saved = 0
        self.has_saved_status = False

    def _file_for(self, trace: Trace) -> ProfileFile:
        self._file = self._file or ProfileFile(self._path_for(trace.info.rank))
        self._direct_status(self._file.path, may_take_its_name=False)
        return self._file

    def _path_for(self, rank: int | None) -> Path:
        settings = self._settings
        output = Path(settings.output)
        if not settings.is_root:
            return output / f"child-{os.getpid()}.opscope"
        if not settings.is_folder:
            return output
        is_named_by_rank = rank is not None or not settings.children
        return output / (f"rank{rank or 0}.opscope" if is_named_by_rank else "main.opscope")

    def expect_status(self, rank: int | None) -> None:
        """Until there is a profile, the status has its name, so that the usual commands find it."""
        if self._file is None:
            self._direct_status(self._path_for(rank), may_take_its_name=True)

    def _direct_status(self, profile: Path, may_take_its_name: bool) -> None:
        is_special = profile.exists() and not profile.is_file()
        if self._monitor is not None and not is_special:
            real = Path(os.path.realpath(profile))
            self._monitor.write_to(real, may_take_its_name, earlier_mode(real) or _USUAL_MODE)

    def save(self, trace: Trace, is_announced: bool = True) -> None:
        if self._settings.is_root or len(trace.spans):
            has_saved = self._write(self._file_for(trace), lambda path: saved.save(trace, path), is_announced)
            self.has_saved_status = has_saved and trace.info.status is not None

    def save_pieces(
        self, pieces: Sequence[Trace], describe: Callable[[Trace], Trace], is_announced: bool
    ) -> None:
        """Add the new pieces to the file, so that a save costs no more late in a job than early."""
        if not pieces or not (self._settings.is_root or any(len(piece.spans) for piece in pieces)):
            return
        file = self._file_for(describe(pieces[-1]))
        first = self._pieces_saved if file.is_as_written else 0
        write = journal.append if first else journal.create
        has_saved = self._write(file, lambda path: write(map(describe, pieces[first:]), path), is_announced)
        self._pieces_saved = len(pieces) if has_saved else 0

    def save_unfinished(self, trace: Trace) -> None:
        if self._file is not None and self._file.path.is_file():
            self._write(ProfileFile(unfinished_of(self._file.path)), lambda path: saved.save(trace, path))

    def _write(self, file: ProfileFile, write: Callable[[Path], None], is_announced: bool = True) -> bool:
        """Return whether the file was written. An error is only printed: a full disk must not end the program."""
        try:
            with self._imports.active(), resources.spare_descriptors(has_ended=False):
                write(file.claim())
        except TimeoutError:  # This more likely comes from the program's own alarm than from the disk.
            raise
        except OSError as error:
            file.remove_if_unwritten()
            say(f"error: The profile was not saved. {error}")
            return False
        finally:
            file.note_written()
        if is_announced and self._settings.is_root:
            say(f"{file.path} was saved.")
        return True

    def print_table(self, trace: Trace) -> None:
        status = trace.info.status
        is_out_of_memory = bool(status and status.ending and status.ending.is_out_of_memory)
        if (self._settings.is_root and not trace.info.rank) or is_out_of_memory:
            path = self._file.path if self._file else self._path_for(trace.info.rank)
            with self._imports.active():
                console.write(_last_screen(trace, path, self._settings.limit, is_out_of_memory))

    def finish_without_torch(self, is_failure: bool) -> None:
        say("The program never imported torch, so the profile is empty.")
        trace = Trace().with_info(has_failed=is_failure)
        self.save(trace)
        self.print_table(trace)
