"""The core's errors and warnings."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

from opscope.pickling import public

_OWN_FOLDERS = (str(Path(__file__).parent) + "/", str(Path(__file__).parent) + "_compat/")
_kept_warnings: ContextVar[list[str] | None] = ContextVar("kept_warnings", default=None)


@public
class ProfilerError(RuntimeError):
    """Raised when the profiler cannot do what was asked, such as reading a profile that is still running."""


@public
class BuildError(ProfilerError):
    """Raised when the native recorder cannot be compiled or loaded."""


@public
class FormatError(ValueError):
    """Raised when a file is not a profile that this version of opscope can read."""


@public
class ProfilerWarning(UserWarning):
    """Warns that a profile differs from what was asked for, for example because events are missing."""


def is_own_file(filename: str) -> bool:
    return filename.startswith(_OWN_FOLDERS)


@contextmanager
def warnings_kept() -> Iterator[list[str]]:
    """Collect this thread's warnings. `catch_warnings` would take those of the other threads too."""
    messages: list[str] = []
    token = _kept_warnings.set(messages)
    try:
        yield messages
    finally:
        _kept_warnings.reset(token)


def warn(message: str) -> None:
    """Issue a `ProfilerWarning` that points at the nearest caller outside opscope."""
    if (kept := _kept_warnings.get()) is not None:
        kept.append(message)
        return
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
        level += 1
    warnings.warn(message, ProfilerWarning, stacklevel=level)
