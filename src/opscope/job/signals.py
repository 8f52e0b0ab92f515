"""Saves when a signal arrives, and then passes it on. The program still sees and sets its own handlers."""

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
"""Python runs a handler only between bytecodes. After this time, the main thread counts as stuck in a call."""


class Saver(Protocol):
    def when_idle(self, call: Callable[[], None]) -> None: ...

    def ask_for_save(self) -> None: ...

    def save_now(self) -> None: ...

    def finish(self, is_failure: bool) -> None: ...


class Signals:
    """Watches the signals. `_handlers` holds the handler that the program has set for each one."""

    def __init__(self, saver: Saver) -> None:
        self._saver = saver
        self._handlers: dict[int, Any] = {number: _get_handler(number) for number in _WATCHED}
        self._pipes = {number: os.pipe() for number in _WATCHED}
        self._handled_at = dict.fromkeys(_WATCHED, 0.0)
        for number, (_, written) in self._pipes.items():
            os.set_blocking(written, False)
            self._take(number, self._handlers[number])
        signal.signal = functools.wraps(_set_handler)(functools.partial(self._set))
        signal.getsignal = functools.wraps(_get_handler)(functools.partial(self._get))

    def _take(self, number: int, handler: Any) -> None:
        """Put our handler before the program's. Leave an ignored signal, or a handler set by C code, alone."""
        if handler is None:
            return
        _set_handler(number, _get_handler(number) or signal.SIG_DFL)  # Raises if the program's call would.
        faulthandler.unregister(number)
        is_ignored = handler == signal.SIG_IGN
        _set_handler(number, signal.SIG_IGN if is_ignored else self._handle)
        self._handlers[number] = handler
        if not is_ignored:
            # This handler is C code, so it runs even if the main thread is stuck. Its output wakes the watcher.
            faulthandler.register(number, self._pipes[number][1], all_threads=False, chain=True)

    def _set(self, signalnum: int, handler: Any) -> Any:
        if signalnum not in self._handlers or not (
            callable(handler) or handler in (signal.SIG_DFL, signal.SIG_IGN)
        ):
            return _set_handler(signalnum, handler)
        earlier = self._handlers[signalnum]
        self._take(signalnum, handler)
        return earlier

    def _get(self, signalnum: int) -> Any:
        return self._handlers[signalnum] if signalnum in self._handlers else _get_handler(signalnum)

    def release(self) -> None:
        """Give the signals back to the program. A forked child calls this."""
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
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
        handler = self._handlers[number]
        if number not in _FATAL:
            self._saver.ask_for_save()
        elif callable(handler):  # The handler may let the program go on, or SIGKILL may interrupt it.
            self._saver.save_now()
        else:
            self._finish_and_die(number)
        if callable(handler):
            handler(number, frame)

    def _finish_and_die(self, number: int) -> None:
        try:
            self._saver.finish(is_failure=True)
        finally:
            ctypes.CDLL(None).signal(number, None)  # signal.signal works only on the main thread.
            os.kill(os.getpid(), number)

    def watch(self, seconds: float) -> None:
        """Wait for a signal, and handle it here if the main thread is stuck. The watcher thread calls this."""
        numbers = {read: number for number, (read, _) in self._pipes.items()}
        if not numbers:
            time.sleep(seconds)
            return
        ready: list[int] = []
        try:
            ready = select.select(list(numbers), [], [], seconds)[0]
        except (OSError, ValueError):  # The program may have closed our file descriptors.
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
            if number in _FATAL and not callable(self._handlers[number]):
                self._finish_and_die(number)
            self._saver.save_now()
