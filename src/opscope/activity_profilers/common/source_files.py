"""Notes which text the user's files had, so that a report never shows lines of another version."""

import gc
import os
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from opscope.activity_profilers.common.frame_names import FrameNames, users_files
from opscope.trace.context import SourceFile
from opscope.utils.source_text import digest_of, lines_of

_START_TIME_FIELD = 19  # in /proc/self/stat, after the name
_SECONDS_TO_START = 0.05
"""The start is known only roughly, and Python reads no program earlier than this."""


@cache
def _process_start() -> float:
    """Return 0 where the system does not tell."""
    with suppress(OSError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[_START_TIME_FIELD])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
    return 0


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _is_what_runs(path: str, text: str) -> bool:
    """Compare the file with the code that was loaded from it."""
    loaded = [thing.__code__ for thing in gc.get_objects() if type(thing) is FunctionType]
    stacks = map(traceback.walk_stack, sys._current_frames().values())  # noqa: SLF001
    loaded += (frame.f_code for stack in stacks for frame, _ in stack)
    own = {(code, code.co_firstlineno) for code in loaded if code.co_filename == path}
    with suppress(SyntaxError, ValueError):
        fresh = _with_inner_code(compile(text, path, "exec", dont_inherit=True))
        return bool(own) and own <= {(code, code.co_firstlineno) for code in fresh}
    return False


@cache
def _digest(path: str, changed_at: float) -> str | None:
    """A user may edit a file while the job runs."""
    lines = lines_of(path)
    is_unchanged = changed_at <= _process_start() + _SECONDS_TO_START or _is_what_runs(path, "".join(lines))
    return digest_of(lines) if lines and is_unchanged else None


def name_imported_files() -> None:
    """Make `sources_of` know the files whose frames were named by compiled code."""
    names = FrameNames()
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and isinstance(path := vars(module).get("__file__"), str):
            names.of_place(path, 0, "")


def sources_of(frame_names: Iterable[str]) -> tuple[SourceFile, ...]:
    sources = []
    for name in sorted({name.rpartition("): ")[0].rpartition("(")[0] for name in set(frame_names)}):
        if len(paths := users_files.get(name, set())) == 1:
            [path] = paths
            with suppress(OSError, ValueError):
                is_a_file = os.path.isfile(path)
                if digest := _digest(path, os.path.getmtime(path) if is_a_file else 0):
                    sources.append(SourceFile(name, os.path.relpath(path) if is_a_file else path, digest))
    return tuple(sources)
