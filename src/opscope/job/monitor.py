"""Keeps a job's status on disk while the job is stalled or short of memory. csrc/monitor.h does the writing."""

import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from opscope import torch_internals
from opscope.activity_profilers.common.frame_names import import_roots, library_files
from opscope.activity_profilers.common.source_files import name_imported_files, sources_of
from opscope.activity_profilers.lines import loaders
from opscope.activity_profilers.native import build
from opscope.analysis.endings.hangs import is_a_hang
from opscope.analysis.endings.process import process_of
from opscope.errors import BuildError
from opscope.formats import status_file
from opscope.job import ending, inventory, resources
from opscope.job.console import say
from opscope.job.settings import Settings
from opscope.trace.status import Ending, Status

_OWN_SIGNAL_HANDLER = ("opscope/job/signals.py",)
_BY_USUAL_STEP = -1
_SECONDS_BETWEEN_READINGS = 0.5
_SECONDS_BEFORE_A_MESSAGE = 60
_PAUSE_PER_INVENTORY = 20
"""An inventory of the program's objects takes at most this small a part of the time."""


class Monitor:
    """If the compiled part is missing, the status has only how the program ended."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._native: ModuleType | None = None
        self._link: object = None
        self._facts: dict[str, Any] = {}
        self._signal = 0
        self._interrupted_stall = b""
        self._has_stepped = False
        self._had_status = False
        self._knows_the_model = False
        self._shortage_seen_ns = 0
        self._next_reading = self._next_inventory = 0.0
        self._next_message_ns = (settings.stall or _SECONDS_BEFORE_A_MESSAGE) * 1e9
        self._earlier_kills = resources.kills_for_memory()
        self._reserve = resources.Reserve()
        if sys.platform == "linux" and sys.version_info < (3, 15):
            self._start()
        self.describe(host=socket.gethostname())

    def _start(self) -> None:
        stall = self._settings.stall
        stall_ns = _BY_USUAL_STEP if stall is None else round(min(stall, 1e9) * 1e9)
        try:
            native = build.load(build.MONITOR)
            code = torch_internals.MODULE_CALL_CODE
            self._link = native.start(code, _OWN_SIGNAL_HANDLER, import_roots(), library_files(), stall_ns)
        except (BuildError, RuntimeError) as error:
            say(f"A hang, or a kill for lack of memory, will leave no status. {error}")
            return
        self._native = native
        self._read_room()
        loaders.watch()
        loaders.listeners["monitor"] = lambda: native.watch_workers(loaders.workers())

    def describe(self, **facts: Any) -> None:
        """Set members of the status."""
        self._facts |= facts
        if self._native:
            for name, value in facts.items():
                self._native.describe(name, json.dumps(msgspec.to_builtins(value)))

    def write_to(self, profile: Path, may_take_its_name: bool, mode: int) -> None:
        if self._native:
            wanted = os.fsencode(profile) if may_take_its_name else b""
            self._native.move_to(wanted, os.fsencode(status_file.beside(profile)), mode)

    def link_to_recorder(self) -> None:
        """Let the native recorder tell which ops are running, and what a device allocates."""
        if self._link is not None:
            build.load().link_monitor(self._link)

    # Events of the program.

    def note_step(self) -> None:
        self._has_stepped = True
        if self._native:
            # Ctrl-C also closes the label of the step that hangs, which ends the stall before the job ends.
            is_interrupted = isinstance(sys.exc_info()[1], KeyboardInterrupt | SystemExit)
            self._interrupted_stall = self._native.status_of_stall() if is_interrupted else b""
            self._native.note_step()

    def note_group(self, group: Any, ranks: Mapping[int, int]) -> None:
        if self._native:
            self._native.watch_collectives()
            if (address := torch_internals.group_address(group)) is not None:
                self._native.add_group(address, group.group_name, tuple(map(int, ranks)))

    def note_signal(self, number: int) -> None:
        self._signal = number

    # The watcher thread.

    def tick(self) -> None:
        if not self._native or "ending" in self._facts:
            return
        with suppress(MemoryError):
            if time.monotonic() > self._next_reading:
                self._read_room()
            stalled_ns, shortage_ns = self._native.news()
            if shortage_ns > self._shortage_seen_ns and time.monotonic() > self._next_inventory:
                self._shortage_seen_ns = shortage_ns
                self._take_inventory(None)
                self._native.write_now()
            has_status = bool(stalled_ns or shortage_ns)
            if has_status and not self._had_status:
                self._note_sources()
                self._native.write_now()
            self._had_status = has_status
            if stalled_ns > self._next_message_ns:
                self._next_message_ns = 2 * stalled_ns
                self._tell_of_stall()

    def _note_sources(self) -> None:
        status = self._status()
        name_imported_files()
        names = [*(line.name for line in status.lines), *(status.ending.stack if status.ending else ())]
        self.describe(sources=sources_of(names))

    def _read_room(self) -> None:
        assert self._native is not None
        self._next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS
        if (room := resources.available_bytes()) < sys.maxsize:
            self._native.set_room(room)

    def _take_inventory(self, error: BaseException | None) -> None:
        """Add what only Python knows: the names of the modules, and the variables that collect tensors."""
        began = time.monotonic()
        if not self._knows_the_model:
            self._knows_the_model = self._has_stepped
            modules, has_optimizer = inventory.modules_and_optimizer(error)
            self.describe(modules=modules, has_optimizer=has_optimizer)
        self.describe(keepers=inventory.keepers(error))
        self._next_inventory = began + _PAUSE_PER_INVENTORY * (time.monotonic() - began)

    def _tell_of_stall(self) -> None:
        process = process_of(self._status())
        progress = process.progress
        if self._settings.is_root and not process.rank and is_a_hang(process):
            say(
                f"The job has stood still for {progress.silent_ns / 1e9:.0f} s, at {process.place}. It goes on. To "
                f"see why, run opscope explain on {self._settings.output}"
            )

    # The end.

    def _status(self) -> Status:
        if self._native:
            return status_file.parse(self._native.status())
        return Status(time_ns=time.time_ns(), pid=os.getpid(), **self._facts)

    def finish(self, is_failure: bool, error: BaseException | None, signal_number: int) -> Status | None:
        """Return what the profile should keep. After a failure it is on disk too, in case the save is killed."""
        self._reserve.release()
        if not (is_failure or self._signal):
            status = self._status()
            ended = replace(
                status,
                threads=(),
                shortage=None,
                modules=(),
                keepers=(),
                sources=(),
                ending=Ending(kind="success"),
            )
            return ended if status.groups else None
        if isinstance(error, KeyboardInterrupt):
            self._signal = signal.SIGINT
        has_kernel_killed = resources.kills_for_memory() > self._earlier_kills
        how = ending.of(is_failure, error, signal_number, self._status().shortage, has_kernel_killed)
        if how.is_out_of_memory:
            self.describe(ending=how)
            self._note_out_of_memory(error)
        stalled = self._interrupted_stall or (self._native and self._native.status_of_stall())
        if self._native and stalled and self._signal and not signal_number and not how.is_out_of_memory:
            # The program has unwound its stack by now, and its workers may be gone.
            status = replace(
                status_file.parse(stalled), ending=Ending(kind="signal", signal=int(self._signal))
            )
            if is_failure:  # The end of the stall may have removed its file.
                self._native.stop_with(status_file.encode(status))
            return status
        if not is_failure:
            self._signal = 0
            return self.finish(False, None, 0)
        self.describe(ending=how)
        self._note_sources()
        if self._native:
            self._native.write_now()
        return self._status()

    def _note_out_of_memory(self, error: BaseException | None) -> None:
        known = self._status().shortage
        told = ending.shortage_in_message(error)
        if known is None or known.kind != "failure" or (told and told.device != known.device):
            if told:
                self.describe(shortage=told)
            elif self._native:
                self._native.note_failure(ending.size_of_failed_array(error))
        self._knows_the_model = False
        self._take_inventory(error)
        for link in ending.chain_of(error):  # The save needs the memory that the failed step holds.
            traceback.clear_frames(link.__traceback__)

    def close(self, keeps_file: bool) -> None:
        if self._native:
            self._native.stop(keeps_file)
