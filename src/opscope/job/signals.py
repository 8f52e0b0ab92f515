"""Saves on a signal, which then takes its course. The program sees and sets its own handlers as ever."""

import ctypes
import faulthandler
import functools
import os
import select
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

_FATAL = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_WATCHED = [*_FATAL, signal.SIGUSR2] if os.name == "posix" else []
_set_handler, _get_handler = signal.signal, signal.getsignal
GRACE_SECONDS = 2.0
"""Python runs a handler only between bytecodes. After so long, the main thread counts as stuck in a call."""


class Saver(Protocol):
    def when_idle(self, call: Callable[[], None]) -> None: ...

    def ask_for_save(self) -> None: ...

    def save_now(self) -> None: ...

    def finish(self, is_failure: bool) -> None: ...


class Signals:
    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._programs: dict[int, Any] = {number: _get_handler(number) for number in _WATCHED}
        self._pipes = {number: os.pipe() for number in _WATCHED}
        self._handled_at = dict.fromkeys(_WATCHED, 0.0)
        for number, (_, written) in self._pipes.items():
            os.set_blocking(written, False)
            self._take(number, self._programs[number])
        signal.signal = functools.wraps(_set_handler)(functools.partial(self._set))
        signal.getsignal = functools.wraps(_get_handler)(functools.partial(self._get))

    def _take(self, number: int, programs: Any) -> None:
        """An ignored signal stays so, as under nohup, and a handler that C code has set stays in place."""
        if programs is None:
            return
        _set_handler(number, _get_handler(number) or signal.SIG_DFL)  # raises where the program's call would
        faulthandler.unregister(number)
        is_ignored = programs == signal.SIG_IGN
        _set_handler(number, signal.SIG_IGN if is_ignored else self._handle)
        self._programs[number] = programs
        if not is_ignored:
            # The one handler at hand that is C code and calls the next. What it writes wakes the watcher.
            faulthandler.register(number, self._pipes[number][1], all_threads=False, chain=True)

    def _set(self, signalnum: int, handler: Any) -> Any:
        if signalnum not in self._programs or not (
            callable(handler) or handler in (signal.SIG_DFL, signal.SIG_IGN)
        ):
            return _set_handler(signalnum, handler)
        earlier = self._programs[signalnum]
        self._take(signalnum, handler)
        return earlier

    def _get(self, signalnum: int) -> Any:
        return self._programs[signalnum] if signalnum in self._programs else _get_handler(signalnum)

    def release(self) -> None:
        """In a forked child."""
        programs, self._programs = self._programs, {}
        for number, handler in programs.items():
            faulthandler.unregister(number)
            if handler is not None:
                _set_handler(number, handler)
            for end in self._pipes[number]:
                os.close(end)
        signal.signal, signal.getsignal = _set_handler, _get_handler

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._handled_at[number] = time.monotonic()
        self._saver.when_idle(lambda: self._save_and_pass_on(number, frame))

    def _save_and_pass_on(self, number: int, frame: FrameType | None) -> None:
        programs = self._programs[number]
        if number not in _FATAL:
            self._saver.ask_for_save()
        elif callable(programs):  # it may let the program go on, or be cut short by SIGKILL
            self._saver.save_now()
        else:
            self._finish_and_die(number)
        if callable(programs):
            programs(number, frame)

    def _finish_and_die(self, number: int) -> None:
        try:
            self._saver.finish(is_failure=True)
        finally:
            ctypes.CDLL(None).signal(number, None)  # Python's own call works only on the main thread
            os.kill(os.getpid(), number)

    def watch(self, seconds: float) -> None:
        """For another thread: waits so long, and stands in for a main thread that does not get to its handler."""
        numbers = {read: number for number, (read, _) in self._pipes.items()}
        if not numbers:
            time.sleep(seconds)
            return
        ready: list[int] = []
        try:
            ready = select.select(list(numbers), [], [], seconds)[0]
        except (OSError, ValueError):  # the program may close descriptors that it does not know
            time.sleep(seconds)
        for pipe in ready:
            number, noticed = numbers[pipe], time.monotonic()
            while (
                self._handled_at[number] < noticed - GRACE_SECONDS
                and time.monotonic() < noticed + GRACE_SECONDS
            ):
                time.sleep(0.05)
            os.read(pipe, 1 << 16)
            if self._handled_at[number] >= noticed - GRACE_SECONDS:
                continue
            if number in _FATAL and not callable(self._programs[number]):
                self._finish_and_die(number)
            self._saver.save_now()
