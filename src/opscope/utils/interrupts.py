"""Helpers for cleaning up safely, although Ctrl-C or any signal handler can raise between two bytecodes."""

import ctypes
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

from opscope.utils.threads import is_main_thread

_latest = threading.local()
_watches: "set[_Watch]" = set()


def completed(step: Callable[[], object]) -> None:
    """Run a repeatable step. If it is interrupted, run it again before the exception is raised."""
    try:
        step()
    except BaseException:
        step()
        raise


def failure_of(step: Callable[[], object]) -> Exception | None:
    """Run a repeatable step, and return its exception or None.

    An exception that does not recur on a second try came from a signal handler, so it is raised.
    """
    try:
        step()
    except Exception:
        try:
            step()
        except Exception as again:
            return again
        raise
    return None


class _Watch:
    """Calls `clean_up` after an object is dropped, without losing a Ctrl-C.

    Python ignores what a finalizer raises. So on the main thread, which handles signals, the finalizer is only C
    code. It schedules a pending call to `bool(self)`, which the interpreter runs later, back in the program.
    """

    def __init__(self, watched: object, clean_up: Callable[[], object], is_for_main_thread: bool) -> None:
        self._clean_up = clean_up
        api = ctypes.pythonapi
        calls: Any = map(bool, [self])
        if is_for_main_thread or is_main_thread():
            calls = starmap(api.Py_AddPendingCall, [(api.PyObject_IsTrue, ctypes.py_object(self))])
        self._reference: weakref.ref[object] | None = weakref.ref(watched, partial(next, calls))

    def __bool__(self) -> bool:
        try:
            if error := failure_of(partial(completed, self._clean_up)):
                warnings.warn(f"A profiler could not be stopped: {error}", stacklevel=2)
        finally:
            _watches.discard(self)
        return False

    def cancel(self) -> None:
        """Cancel the watch, unless the object is already gone: then a pending call holds our address."""
        if self._reference is not None and self._reference() is not None:
            self._reference = None
            # The clean-up's owner holds this watch, and a cycle would keep both in memory.
            self._clean_up = lambda: None
            _watches.discard(self)


def on_main_thread(call: Callable[[], object]) -> None:
    """Run `call` as soon as the main thread next runs Python code."""
    when_dropped(set(), call, is_for_main_thread=True)  # nothing holds the set, so it is dropped at once


def when_dropped(
    watched: object, clean_up: Callable[[], object], is_for_main_thread: bool = False
) -> Callable[[], None]:
    """Call the repeatable `clean_up` after `watched` is dropped. Return a function that cancels this."""
    _watches.add(watch := _Watch(watched, clean_up, is_for_main_thread))
    return watch.cancel


class WatchedExit:
    """Decorates an `__exit__`, so that `if_exit_is_lost` can notice when it does not run.

    That happens when a signal arrives in a block's last operation: it raises before the first line of `__exit__`.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: object = None) -> Callable[..., Any]:
        if instance is None:
            return self._method
        bound = partial(self._method, instance)
        _latest.exit = weakref.ref(bound)
        return bound


def if_exit_is_lost(instance: object, clean_up: Callable[[], object]) -> Callable[[], object]:
    """Call `clean_up` when the `with` statement ends. Return a function that cancels this.

    Use it in `__enter__`. The statement has just fetched `__exit__`, and holds it until the block is left.
    """
    bound = _latest.exit() if hasattr(_latest, "exit") else None
    if bound is None or bound.args[0] is not instance:
        return lambda: None
    return when_dropped(bound, clean_up)
