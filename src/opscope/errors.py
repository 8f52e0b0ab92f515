"""The core's errors and warnings."""

import inspect
import warnings
from pathlib import Path
from types import FrameType

from opscope.pickling import public

_OWN_FOLDERS = (str(Path(__file__).parent) + "/", str(Path(__file__).parent) + "_compat/")


@public
class ProfilerError(RuntimeError):
    """The profiler cannot do what was asked in its present state."""


@public
class BuildError(ProfilerError):
    """The native observer could not be built or loaded."""


@public
class FormatError(ValueError):
    """A file is not a profile that this version can read."""


@public
class ProfilerWarning(UserWarning):
    """The profile differs from what was asked for."""


def is_own_file(filename: str) -> bool:
    return filename.startswith(_OWN_FOLDERS)


def warn(message: str) -> None:
    """Warn, pointing at the nearest caller outside this distribution."""
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and is_own_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ProfilerWarning, stacklevel=level)
