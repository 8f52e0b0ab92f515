"""Follows a recorded process from before its first line to its exit. Nothing here imports torch or NumPy."""

import _thread
import atexit
import functools
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from opscope.job.settings import VARIABLE, Settings, leave_python_path
from opscope.job.signals import Signals
from opscope.startup.after_import import after_import

if TYPE_CHECKING:
    from opscope.job.controller import Controller

_TICK_SECONDS = 0.05


def _in_forked_children(call: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=call)


class Process:
    """Passes each event on to its controller, which exists once the program has imported torch."""

    def __init__(self, settings: Settings) -> None:
        self._settings: Settings | None = settings
        self.controller: Controller | None = None
        self._signals: Signals | None = Signals(self)
        self.exit_status: object = None

    def on_torch_import(self) -> None:
        # Importing the controller registers the recording's fork hook, which must come before ours.
        from opscope.job import controller, torch_hooks  # noqa: F401

        if self._settings is not None:
            torch_hooks.install(self._settings, lambda: self.controller)
            # This hook comes last, so that a child has dropped its parent's recording before it starts one.
            _in_forked_children(self._record_forked_child)
            self._record()

    def _record(self) -> None:
        from opscope.job.controller import Controller

        assert self._settings is not None and self._signals is not None
        self.controller = Controller(self._settings)
        self.controller.begin()
        _thread.start_new_thread(self._watch, (self.controller, self._signals))  # `threading` won't list it.

    @staticmethod
    def _watch(controller: "Controller", signals: Signals) -> None:
        while not controller.is_finished:
            signals.watch(_TICK_SECONDS)
            controller.tick()

    def on_fork(self) -> None:
        if self._signals is not None:
            self._signals.release()
        follows = self._settings is not None and self._settings.children
        self._settings = replace(self._settings, is_root=False) if self._settings and follows else None
        self.controller, self._signals = None, Signals(self) if follows else None

    def _record_forked_child(self) -> None:
        if self._settings is not None:
            self._record()

    def when_idle(self, call: Callable[[], None]) -> None:
        if self.controller is None:
            call()
        else:
            self.controller.when_idle(call)

    def ask_for_save(self) -> None:
        if self.controller is not None:
            self.controller.ask_for_save()

    def save_now(self) -> None:
        if self.controller is not None:
            self.controller.save_now()

    def finish(self, is_failure: bool) -> None:
        if self.controller is not None:
            self.controller.finish(is_failure)

    def on_exit(self) -> None:
        """Finish the recording. This runs after the program's threads and its own exit handlers."""
        is_failure = getattr(sys, "last_value", None) is not None or bool(self.exit_status)
        if self.controller is None and self._settings is not None and self._settings.is_root:
            from opscope.job.output import Output

            Output(self._settings).finish_without_torch()
        self.finish(is_failure)


def _saving_first(process: Process, leave: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    """Wrap `os._exit`, with which multiprocessing's forked children end without running exit handlers."""

    @functools.wraps(leave)
    def save_and_leave(status: int) -> NoReturn:
        try:
            process.finish(is_failure=status != 0)
        finally:
            leave(status)

    return save_and_leave


def _noting_status(process: Process, leave: Callable[[Any], NoReturn]) -> Callable[..., NoReturn]:
    """Wrap `sys.exit` to remember the exit status, because an exit handler is not told it."""

    @functools.wraps(leave)
    def note_and_leave(status: object = None, /) -> NoReturn:
        process.exit_status = status
        leave(status)

    return note_and_leave


def begin() -> None:
    if VARIABLE not in os.environ:
        return
    settings = Settings.from_text(os.environ.pop(VARIABLE))
    if settings.children:
        os.environ[VARIABLE] = replace(settings, is_root=False).to_text()
    else:
        leave_python_path()
    process = Process(settings)
    atexit.register(process.on_exit)
    vars(os)["_exit"] = _saving_first(process, vars(os)["_exit"])
    if settings.keep_last:
        sys.exit = _noting_status(process, sys.exit)
    _in_forked_children(process.on_fork)
    after_import("torch", process.on_torch_import)
