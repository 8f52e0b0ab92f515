"""Interrupts at a chosen place."""

import gc
import itertools
import linecache
import sys
from contextlib import contextmanager
from functools import cache

from opscope.errors import is_own_file


def interrupted(function, at, error=KeyboardInterrupt, handler=None):
    """Raise at the `at`-th place in our code where a signal's handler could run. False if there are fewer.

    A `handler` is called there instead.
    """
    places = itertools.count()
    fired = []

    def visit(frame):
        if next(places) == at:
            fired.append(True)
            sys.settrace(None)
            if handler is None:
                raise error
            handler()

    try:
        with _visiting_places(visit):
            function()
    except error:
        return True
    assert handler or not fired, f"the interrupt at {at} was swallowed"
    return bool(fired)


def distinct_places(function):
    """The numbers of the places, without a loop's later rounds: those of a stack that was seen before."""
    places = itertools.count()
    first_at = {}

    def visit(frame):
        stack = []
        while frame is not None:
            stack.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        first_at.setdefault(tuple(stack), next(places))

    with _visiting_places(visit):
        function()
    return list(first_at.values())


@contextmanager
def _visiting_places(visit):
    def trace(frame, event, argument):
        # Closing a generator counts as a call of it, but no handler runs there.
        if not is_own_file(frame.f_code.co_filename) or frame.f_code.co_name == "<genexpr>":
            return None
        # Not in a `with` line: a real signal is never handled between a block's end and its exit.
        if event == "call" or (event == "line" and not _is_with(frame.f_code.co_filename, frame.f_lineno)):
            visit(frame)
        return trace

    gc.disable()  # Python drops what is raised in the finalizers of earlier garbage
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)
        gc.enable()


@cache
def _is_with(filename, line):
    return linecache.getline(filename, line or 0).strip().startswith("with ")
