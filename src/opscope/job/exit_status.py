"""Tells an exit handler whether the program has failed. Python itself does not tell it."""

import ctypes
import functools
import gc
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

from opscope.utils.wrapping import wrap

_exit_codes: list[object] = []
_causes: list[BaseException] = []


def _ends_the_process(handler: FrameType | None) -> bool:
    """Return whether the frame is the last to see an exception. To keep any other would keep its tensors alive."""
    return handler is None or handler.f_globals.get("__name__") == "multiprocessing.process"


def _note_printed_error(*_: object) -> None:
    """multiprocessing prints a child's error, and then exits with a status."""
    error = sys.exc_info()[1]
    if (
        error is not None
        and error.__traceback__ is not None
        and _ends_the_process(error.__traceback__.tb_frame)
    ):
        _causes[:] = [error]


class _NotedCode:
    """Stands in for `SystemExit.code`, which the interpreter reads when that exception ends the program."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __get__(self, error: SystemExit | None, cls: type | None = None) -> Any:
        code = self._original.__get__(error, cls)
        if sys._getframe().f_back is None:  # No Python code is the reader.
            _exit_codes.append(code)
        if error is not None and error.__context__ is not None and _ends_the_process(sys._getframe().f_back):
            _causes[:] = [error.__context__]
        return code

    def __set__(self, error: SystemExit, code: object) -> None:
        self._original.__set__(error, code)


@functools.wraps(sys.exit)
def _exit(status: object = None, /) -> NoReturn:
    """Raise an exception object. Before Python 3.12, the built-in function passes on only the status."""
    if isinstance(status, SystemExit):
        raise status
    if isinstance(status, tuple):
        raise SystemExit(*status)
    raise SystemExit() if status is None else SystemExit(status)


def watch(records_children: bool) -> None:
    if records_children:
        wrap(traceback, "print_exc", before=_note_printed_error)
    [members] = gc.get_referents(vars(SystemExit))
    members["code"] = _NotedCode(members["code"])
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):
        sys.exit = _exit


def has_failed() -> bool:
    if _exit_codes:
        return _exit_codes[0] not in (None, 0)
    # A test runner or a debugger also sets this, for an error that it has caught.
    calls = getattr(sys, "last_traceback", None)
    if calls is None:
        return getattr(sys, "last_value", None) is not None
    return calls.tb_frame.f_back is None


def cause_of_failure() -> BaseException | None:
    """Return the exception that made the program fail, if it is known."""
    uncaught: BaseException | None = getattr(sys, "last_value", None)
    return uncaught if not _exit_codes and has_failed() else next(iter(_causes), None)
