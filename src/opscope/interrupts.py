"""Ctrl-C, or any signal's handler, may raise between any two bytecodes. These help to live with that."""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

_latest = threading.local()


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
    watch = weakref.finalize(bound, clean_up)
    watch.atexit = False
    return watch.detach
