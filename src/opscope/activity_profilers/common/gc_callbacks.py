"""Callbacks for the garbage collector that run only C code. One that is written in Python would swallow a Ctrl-C."""

from collections.abc import Iterator
from functools import partial
from operator import methodcaller
from typing import Any


class _Phases:
    """The collector passes the name of a phase, and reading the attribute of that name makes the call."""

    start = property(methodcaller("at_start"))
    stop = property(methodcaller("at_stop"))

    def __init__(self, starts: Iterator[object], stops: Iterator[object]) -> None:
        self.at_start = partial(next, starts)
        self.at_stop = partial(next, stops)


def advancing(starts: Iterator[object], stops: Iterator[object]) -> Any:
    """Return a callback that advances one endless iterator before each collection, and the other after it."""
    return partial(getattr, _Phases(starts, stops))
