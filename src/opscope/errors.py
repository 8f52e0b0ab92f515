"""The core's errors and warnings."""

import inspect
import warnings
from pathlib import Path
from types import FrameType

from opscope.pickling import public

_OWN_FOLDERS = (str(Path(__file__).parent) + "/", str(Path(__file__).parent) + "_compat/")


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


def warn(message: str) -> None:
    """Issue a `ProfilerWarning` that points at the nearest caller outside opscope."""
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
        level += 1
    warnings.warn(message, ProfilerWarning, stacklevel=level)
