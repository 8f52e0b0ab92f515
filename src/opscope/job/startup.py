"""Follows a recorded process from before its first line to its exit. Nothing here imports torch or NumPy."""

import _thread
import atexit
import functools
import os
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, NoReturn

from opscope.errors import BuildError
from opscope.job import exit_status
from opscope.job.children import Children
from opscope.job.console import say
from opscope.job.own_imports import OwnImports
from opscope.job.settings import VARIABLE, Settings, leave_python_path
from opscope.job.signals import Signals
from opscope.startup.after_import import after_import
from opscope.utils.interrupts import on_main_thread
from opscope.utils.threads import is_main_thread
from opscope.utils.wrapping import wrap

if TYPE_CHECKING:
    from opscope.job.controller import Controller

_TICK_SECONDS = 0.05
_TICKS_PER_MEMORY_CHECK = 10


def _in_forked_children(call: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=call)


class Process:
    """One process of the program. It has a controller once the program has imported torch."""

    def __init__(self, settings: Settings, imports: OwnImports) -> None:
        self._settings: Settings | None = settings
        """None in a forked child that is not recorded."""
        self._imports = imports
        self._controller: Controller | None = None
        self._signals = Signals(lambda: self._controller)
        self._children = Children()

    def on_torch_import(self) -> None:
        if self._settings is None:
            return
        with self._imports.active():
            # Importing the controller registers the recording's fork hook, which must come before ours.
            from opscope.job import controller, resources, step_hooks, torch_hooks  # noqa: F401
            from opscope.utils import malloc

            if resources.free_addresses() is not None:  # Our threads must not use up the program's addresses.
                malloc.share_one_arena()
            torch_hooks.install(self._settings, lambda: self._controller)
            step_hooks.install(self._settings, lambda: self._controller)
        # This hook comes last, so that a child has dropped its parent's recording before it starts one.
        _in_forked_children(self._record)
        self._record()
        self._children = Children()  # Our compiler does not count.

    def _record(self) -> None:
        from opscope.job.controller import Controller

        if self._settings is None:
            return
        with self._imports.active():
            from opscope.activity_profilers.native import build

            if self._settings.is_root and os.environ.get("OPSCOPE_PROFILER", "native") == "native":
                build.load_in_background(build.OBSERVER)
        self._controller = Controller(self._settings, self._imports)
        self._guard_fatal_signals()
        self._controller.begin()
        _thread.start_new_thread(self._watch, (self._controller,))  # `threading` will not list it.

    def _guard_fatal_signals(self) -> None:
        try:
            with self._imports.active():
                from opscope.activity_profilers.native import build

                watchdog = build.load(build.WATCHDOG)
        except BuildError as error:
            say(f"SIGTERM will end the program without a save. To save regularly, use --save-every. {error}")
            return
        if is_main_thread():
            self._signals.take_fatal(watchdog)
        else:
            on_main_thread(lambda: self._signals.take_fatal(watchdog))

    def _watch(self, controller: "Controller") -> None:
        for tick in count(1):
            time.sleep(_TICK_SECONDS)
            self._signals.save_if_stuck()
            controller.tick()
            if tick % _TICKS_PER_MEMORY_CHECK == 0:
                controller.check_memory()

    def on_fork(self) -> None:
        self._signals.release()
        self._controller = None
        if self._settings is not None and self._settings.children:
            self._settings = replace(self._settings, is_root=False)
            self._signals = Signals(lambda: self._controller)
        else:
            self._settings = None

    def finish(self, is_failure: bool) -> None:
        settings = self._settings
        if settings is None:
            return
        misses_children = not settings.children and self._children.may_have_run_ops
        if self._controller is not None:
            self._controller.finish(is_failure)
        elif settings.is_root:
            with self._imports.active():
                from opscope.job.output import Output

            Output(settings, self._imports).finish_without_torch(is_failure)
        if misses_children:
            say(
                "The program had child processes, and their ops were not recorded. For those, use --children."
            )

    def before_exec(self) -> None:
        """Save, but go on recording, because the exec may fail."""
        if (controller := self._controller) is not None:
            controller.when_idle(lambda: controller.save_now(is_announced=False))

    def on_exit(self) -> None:
        """This runs after the program's threads and its own exit handlers."""
        self.finish(exit_status.has_failed())


def _saving_first(process: Process, leave: Callable[[int], NoReturn]) -> Callable[[int], NoReturn]:
    """Wrap `os._exit`, with which multiprocessing's forked children end without running exit handlers."""

    @functools.wraps(leave)
    def save_and_leave(status: int) -> NoReturn:
        try:
            process.finish(is_failure=status != 0)
        finally:
            leave(status)

    return save_and_leave


def begin(loaded_by_python: Collection[str]) -> None:
    if VARIABLE not in os.environ:
        return
    settings = Settings.from_text(os.environ.pop(VARIABLE))
    if settings.children:
        os.environ[VARIABLE] = replace(settings, is_root=False).to_text()
    else:
        leave_python_path()
    process = Process(settings, OwnImports(settings.programs_folder, loaded_by_python))
    exit_status.watch(settings.children)
    atexit.register(process.on_exit)
    vars(os)["_exit"] = _saving_first(process, vars(os)["_exit"])
    for name in ("execv", "execve"):  # The other exec functions call these two.
        wrap(os, name, before=lambda *_: process.before_exec())
    _in_forked_children(process.on_fork)
    after_import("torch", process.on_torch_import)
