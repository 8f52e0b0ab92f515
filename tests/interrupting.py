"""Interrupts at a chosen place."""

import itertools
import linecache
import sys

from opscope.errors import is_own_file


def interrupted(function, at, error=KeyboardInterrupt, handler=None):
    """Raise at the `at`-th place in our code where a signal's handler could run. False if there are fewer.

    A `handler` is called there instead.
    """
    places = itertools.count()
    fired = []

    def trace(frame, event, argument):
        # Closing a generator counts as a call of it, but no handler runs there.
        if not is_own_file(frame.f_code.co_filename) or frame.f_code.co_name == "<genexpr>":
            return None
        # Not in a `with` line: a real signal is never handled between a block's end and its exit.
        is_place = event == "call" or (event == "line" and not _line_of(frame).startswith("with "))
        if is_place and next(places) == at:
            fired.append(True)
            if handler is None:
                raise error
            handler()
        return trace

    sys.settrace(trace)
    try:
        function()
    except error:
        return True
    finally:
        sys.settrace(None)
    assert handler or not fired, f"the interrupt at {at} was swallowed"
    return bool(fired)


def _line_of(frame):
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()
