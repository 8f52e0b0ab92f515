"""Names Python frames in the same way for both built-in recorders."""

import linecache
import os
import re
import site
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType

import numpy as np
import torch

from opscope.trace.nesting import nearest_marked
from opscope.trace.records import Frame
from opscope.trace.tables import NONE, Allocations, Array, Spans
from opscope.trace.trace import Trace

_OWN_FRAME = re.compile(r"(.*/)?opscope(_compat)?/[\w/]+\.py\(\d+\): ")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
users_files: dict[str, set[str]] = {}
"""The paths of the user's own files that have been named so far, by their short names."""


def import_roots() -> tuple[str, ...]:
    """Return the folders from which files are named. Each comes before the folders around it."""
    roots = [*site.getsitepackages(), *sys.path, str(Path(torch.__file__).parents[1])]
    return tuple(sorted({os.path.join(os.path.abspath(root), "") for root in roots}, reverse=True))


def _cell_name(filename: str) -> str | None:
    """Return `In[3]` for the temporary file that stands for a cell of IPython."""
    with suppress(KeyError, AttributeError, TypeError):
        _, name = sys.modules["IPython"].get_ipython().compile.format_code_name(filename)
        # The cell that calls a magic has the same number as the code below the magic's line.
        calls_a_magic = linecache.getline(filename, 1).startswith("get_ipython().run_cell_magic(")
        return f"{name}'s magic" if calls_a_magic else str(name)
    return None


def _shortened(roots: Sequence[str], filename: str) -> str:
    root = next((root for root in roots if filename.startswith(root)), "")
    short = _cell_name(filename) or filename.removeprefix(root)
    if not filename.startswith(library_files()):
        users_files.setdefault(short, set()).add(filename)
    return short


class FrameNames:
    """Names code as torch.profiler does: `path/from/import/root.py(first line): function`. A cell has its number."""

    def __init__(self) -> None:
        self._short = cache(partial(_shortened, import_roots()))

    def of_code(self, code: CodeType, line: int) -> str:
        return self.of_place(code.co_filename, line or code.co_firstlineno, code.co_name)

    def of_place(self, filename: str, line: int | None, function: str) -> str:
        return f"{self._short(filename)}({line}): {function}"


@cache
def library_files() -> tuple[str, ...]:
    """Return the path prefixes of code that is not the user's own: installed, built in or generated."""
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    folders += [os.path.dirname(torch.__file__), str(Path(__file__).parents[2])]
    default_cache = os.path.join(tempfile.gettempdir(), "torchinductor_")
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default_cache
    return (*(os.path.join(folder, "") for folder in folders), generated, "<frozen ", "<eval_with_key>")


def libraries_among(frames: Sequence[Frame]) -> tuple[str, ...]:
    def is_installed(package: str) -> bool:
        module = sys.modules.get(package.removesuffix(".py"))
        facts = vars(module) if isinstance(module, ModuleType) else {}
        path = facts.get("__file__") or next(iter(facts.get("__path__", ())), "")
        return str(path).startswith(library_files())

    packages = {name.partition("(")[0].partition("/")[0] for name in {frame.name for frame in frames}}
    return tuple(sorted(filter(is_installed, packages)))


def is_own(name: str) -> bool:
    """Return whether a frame with this name is in opscope's own code."""
    return bool(_OWN_FRAME.match(name))


def without_address(name: str) -> str:
    return _ADDRESS.sub("", name)


def without_own_frames(trace: Trace) -> Trace:
    """Drop the profiler's own calls, and the built-ins that they call, from stacks and from the calls."""
    if not trace.frames:
        return trace
    frames: list[Frame] = []
    stand_in = [NONE] * (len(trace.frames) + 1)  # each frame's new number, or its nearest kept ancestor's
    are_own = [False] * (len(trace.frames) + 1)
    for number, frame in enumerate(trace.frames):
        builtin = frame.name.startswith("<built-in")
        are_own[number] = are_own[frame.parent] if builtin else is_own(frame.name)
        stand_in[number] = stand_in[frame.parent]
        if not are_own[number]:
            frames.append(frame._replace(parent=stand_in[number]))
            stand_in[number] = len(frames) - 1
    renumber = np.array(stand_in, np.int32)
    calls = trace.calls
    kept = ~np.array(are_own)[calls.frame]
    row = np.append(np.cumsum(kept, dtype=np.int32) - 1, np.int32(NONE))
    survivor = np.append(nearest_marked(calls.parent, kept), np.int32(NONE))
    calls = calls.with_columns(parent=row[survivor[calls.parent]], frame=renumber[calls.frame]).take(kept)
    spans = trace.spans.with_columns(frame=renumber[trace.spans.frame])
    allocations = trace.allocations.with_columns(frame=renumber[trace.allocations.frame])
    return replace(trace, frames=frames, calls=calls, spans=spans, allocations=allocations)


def without_stale_stacks(trace: Trace, track: int) -> Trace:
    """Drop a thread's stacks after its last recorded call, in which another tool took the profile hook."""
    calls = trace.calls
    taken = calls.start[calls.track == track].max()

    def frames(rows: Spans | Allocations, times: Array) -> Array:
        return np.where((rows.track == track) & (times > taken), NONE, rows.frame)

    calls = calls.with_columns(end=np.where(calls.track == track, np.minimum(calls.end, taken), calls.end))
    spans = trace.spans.with_columns(frame=frames(trace.spans, trace.spans.start))
    allocations = trace.allocations.with_columns(frame=frames(trace.allocations, trace.allocations.time))
    return replace(trace, calls=calls, spans=spans, allocations=allocations)
