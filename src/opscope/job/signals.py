"""Saves when a signal arrives, and then passes it on. The program still sees and sets its own handlers."""

import functools
import os
import signal
import time
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, Protocol

from opscope.job.window import GRACE_SECONDS

DEADLINE_SECONDS = 6.0
"""A signal that would end the program under `python` ends it within this time, saved or not."""
_FATAL = [signal.SIGTERM, signal.SIGHUP] if os.name == "posix" else []
_SAVING = [signal.SIGUSR2] if os.name == "posix" else []
_set_handler = signal.signal
_get_handler = signal.getsignal


class Saver(Protocol):
    def when_idle(self, call: Callable[[], None]) -> None: ...

    def ask_for_save(self) -> None: ...

    def save_now(self) -> None: ...

    def finish(self, is_failure: bool, signal_number: int = 0) -> None: ...

    def note_signal(self, number: int) -> None: ...


class Signals:
    """Watches the signals. Fatal ones are left alone until there is a watchdog that enforces the deadline."""

    def __init__(self, saver: Callable[[], Saver | None]) -> None:
        self._saver = saver
        self._watchdog: ModuleType | None = None
        self._handlers: dict[int, Any] = {}
        """The handler that the program has set for each signal."""
        self._handled_at: dict[int, float] = {}
        self._noticed_at: dict[int, float] = {}
        for number in _SAVING:
            self._take(number, _get_handler(number))
        signal.signal = functools.wraps(_set_handler)(functools.partial(self._set))
        signal.getsignal = functools.wraps(_get_handler)(functools.partial(self._get))

    def take_fatal(self, watchdog: ModuleType) -> None:
        """Only the main thread may call this."""
        watchdog.start(DEADLINE_SECONDS)
        self._watchdog = watchdog
        for number in (*_FATAL, *_SAVING):
            self._take(number, self._get(number))

    def _take(self, number: int, handler: Any) -> None:
        """Put our handler before the program's. Leave an ignored signal, or a handler set by C code, alone."""
        if handler is None:
            return
        is_ignored = handler == signal.SIG_IGN
        _set_handler(number, signal.SIG_IGN if is_ignored else self._handle)
        self._handlers[number] = handler
        if self._watchdog is not None and not is_ignored:
            self._watchdog.watch(number, self._is_deadly(number))

    def _is_deadly(self, number: int) -> bool:
        return number in _FATAL and not callable(self._handlers[number])

    def _set(self, signalnum: int, handler: Any) -> Any:
        is_valid = callable(handler) or handler in (signal.SIG_DFL, signal.SIG_IGN)
        if signalnum not in self._handlers or not is_valid:
            return _set_handler(signalnum, handler)
        earlier = self._handlers[signalnum]
        self._take(signalnum, handler)
        return earlier

    def _get(self, signalnum: int) -> Any:
        return self._handlers[signalnum] if signalnum in self._handlers else _get_handler(signalnum)

    def release(self) -> None:
        """Give the signals back to the program. A forked child calls this."""
        while self._handlers:
            _set_handler(*self._handlers.popitem())
        signal.signal = _set_handler
        signal.getsignal = _get_handler

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._handled_at[number] = time.monotonic()
        saver = self._saver()
        if saver is None:
            self._pass_on(number, frame)
        else:
            saver.when_idle(lambda: self._save_and_pass_on(saver, number, frame))

    def _save_and_pass_on(self, saver: Saver, number: int, frame: FrameType | None) -> None:
        if number in _FATAL:
            self._save(saver, number)
        else:
            saver.ask_for_save()
        self._pass_on(number, frame)

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        if callable(handler := self._handlers[number]):
            handler(number, frame)

    def _save(self, saver: Saver, number: int) -> None:
        if not self._is_deadly(number):  # The handler may let the program go on, or SIGKILL may interrupt it.
            if number in _FATAL:
                saver.note_signal(number)
            saver.save_now()
            return
        assert self._watchdog is not None
        try:
            saver.finish(is_failure=True, signal_number=number)
        finally:
            self._watchdog.die(number)

    def save_if_stuck(self) -> None:
        """Save for each signal that the main thread has not handled in time. The watcher thread calls this."""
        saver = self._saver()
        if self._watchdog is None or saver is None:
            return
        now = time.monotonic()
        for number in filter(self._watchdog.take, list(self._handlers)):
            self._noticed_at.setdefault(number, now)
        for number, noticed_at in list(self._noticed_at.items()):
            if self._handled_at.get(number, 0.0) > noticed_at - GRACE_SECONDS:
                del self._noticed_at[number]
            elif now > noticed_at + GRACE_SECONDS:
                del self._noticed_at[number]
                self._save(saver, number)
