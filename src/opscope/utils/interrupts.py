"""Ctrl-C, or any signal's handler, may raise between any two bytecodes. These help to live with that."""

import ctypes
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from itertools import starmap
from typing import Any

_latest = threading.local()
_watches: "set[_Watch]" = set()


def completed(step: Callable[[], object]) -> None:
    """Run a step that may be repeated, and if it is cut short, run it again before raising."""
    try:
        step()
    except BaseException:
        step()
        raise


def failure_of(step: Callable[[], object]) -> Exception | None:
    """Run a step that may be repeated. Its own failure recurs, and is returned; one from outside is raised."""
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
    """Python ignores what a finalizer raises, a Ctrl-C too. So on the main thread, where signals are handled, the
    finalizer is C code alone, and has the interpreter test this object's truth once it is back in the program.
    """

    def __init__(self, watched: object, clean_up: Callable[[], object], is_for_main_thread: bool) -> None:
        self._clean_up = clean_up
        api = ctypes.pythonapi
        calls: Any = map(bool, [self])
        if is_for_main_thread or threading.current_thread() is threading.main_thread():
            calls = starmap(api.Py_AddPendingCall, [(api.PyObject_IsTrue, ctypes.py_object(self))])
        self._reference: weakref.ref[object] | None = weakref.ref(watched, partial(next, calls))

    def __bool__(self) -> bool:
        try:
            if error := failure_of(partial(completed, self._clean_up)):
                warnings.warn(f"a profiler could not be stopped: {error}", stacklevel=2)
        finally:
            _watches.discard(self)
        return False

    def cancel(self) -> None:
        """Once the object is gone, the interpreter holds this one's address, so it must stay."""
        if self._reference is not None and self._reference() is not None:
            self._reference = None
            _watches.discard(self)


def on_main_thread(call: Callable[[], object]) -> None:
    """As soon as that thread next runs Python code."""
    when_dropped(_Token(), call, is_for_main_thread=True)


class _Token:
    pass


def when_dropped(
    watched: object, clean_up: Callable[[], object], is_for_main_thread: bool = False
) -> Callable[[], None]:
    """Call `clean_up`, which may be repeated, once `watched` is gone. The result calls that off."""
    _watches.add(watch := _Watch(watched, clean_up, is_for_main_thread))
    return watch.cancel


class WatchedExit:
    """An `__exit__` whose loss can be noticed, with `if_exit_is_lost`.

    A signal that arrives in a block's last operation is raised before the first line of `__exit__`.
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
    """For `__enter__`: call `clean_up` when the `with` statement is over. The result calls that off.

    The statement fetched `__exit__` just before, and holds it until the block is left.
    """
    bound = _latest.exit() if hasattr(_latest, "exit") else None
    if bound is None or bound.args[0] is not instance:
        return lambda: None
    return when_dropped(bound, clean_up)
