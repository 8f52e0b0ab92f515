"""Sums time by Python function, and tells the user's own functions from installed code."""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.ancestors import nearest_frame
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

NO_FUNCTION = "(outside any recorded call)"
_TORCH = {"torch", "torchmetrics", "torchvision", "triton"}
_LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"}
_FRAMEWORKS = {*_TORCH, *_LIGHTNING, "opscope", "transformers", "accelerate", "deepspeed"}
_TOOLS = {"IPython", "ipykernel", "_pytest", "pluggy", "tqdm"}
_OFTEN_INSTALLED = {*_TOOLS, *sys.stdlib_module_names, "numpy", "scipy", "pandas", "PIL", "datasets"}
"""The packages that count as installed if the profile does not list them."""
_COMPREHENSIONS = (": <listcomp>", ": <dictcomp>", ": <setcomp>", ": <genexpr>")
_NO_SOURCE = ("<built-in", "<frozen", "<eval_with_key>", "nn.Module: ")


class Functions:
    """Classifies stack frames. Each property is an array with an element for each frame, and a last one for NONE."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.names = [*(frame.name for frame in trace.frames), NO_FUNCTION]
        installed = _FRAMEWORKS.union(trace.info.context.libraries or _OFTEN_INSTALLED)

        @cache
        def is_users(name: str) -> bool:
            if name.startswith(_NO_SOURCE) or "-packages/" in name or "/torchinductor_" in name:
                return False
            return installed.isdisjoint((_package(name), _package(name).removesuffix(".py")))

        self._is_users = np.array([is_users(name) for name in self.names[:-1]], bool)
        # A comprehension counts as part of its function.
        self._is_comprehension = np.array([name.endswith(_COMPREHENSIONS) for name in self.names[:-1]], bool)

    def _beginning_with(self, *prefixes: str) -> Array:
        return np.array([name.startswith(prefixes) for name in self.names[:-1]], bool)

    @cached_property
    def users(self) -> Array:
        """The innermost frame in the user's own code, among each frame and its callers."""
        return nearest_frame(self._trace, self._is_users & ~self._is_comprehension)

    @cached_property
    def with_source(self) -> Array:
        """The frame itself, or its caller if it is a built-in function or a comprehension."""
        return nearest_frame(self._trace, ~self._beginning_with("<built-in") & ~self._is_comprehension)

    @cached_property
    def is_importing(self) -> Array:
        return nearest_frame(self._trace, self._beginning_with("<frozen importlib")) > self.users

    @cached_property
    def is_users_doing(self) -> Array:
        """Whether the frame is the user's code, or is called by it and is not part of running a model."""
        runs_ops = np.zeros(len(self.names), bool)
        runs_ops[self._trace.spans.frame] = True
        is_framework = np.array([_package(name) in _FRAMEWORKS for name in self.names[:-1]], bool)
        is_framework |= self._beginning_with("nn.Module: ") | (runs_ops[:-1] & ~self._is_users)
        return self.users > nearest_frame(self._trace, is_framework)  # a frame's number is above its caller's

    def by_name(self, frames: Array, amounts: Array) -> Counter[str]:
        sums = np.bincount(frames % len(self.names), amounts, len(self.names))
        totals: Counter[str] = Counter()
        for frame in np.flatnonzero(sums).tolist():
            totals[self.names[frame]] += int(sums[frame])
        return totals

    def largest(self, frames: Array, amounts: Array) -> str | None:
        """Return the user's function that has the largest sum of the amounts, or None if there is none."""
        top = self.by_name(self.users[frames], amounts).most_common(1)
        return top[0][0] if top and top[0][0] != NO_FUNCTION else None


def _package(name: str) -> str:
    return name.partition("(")[0].rpartition("-packages/")[2].partition("/")[0]


def users_python(timetable: Timetable, functions: Functions) -> Intervals:
    """Return the time in the user's own Python code, also inside hooks and optimizers. This needs stacks."""
    if not len(timetable.calls.times):
        return Intervals.of([])
    other_causes = timetable.data | timetable.compiling | timetable.gc_pauses
    return timetable.calls.where(functions.is_users_doing) - timetable.outside_python - other_causes


@dataclass
class FunctionRow:
    """One function's time on the main thread outside ops, in microseconds."""

    function: str
    calls: int
    self_us: float  # includes the built-in functions that it calls
    with_libraries_us: float  # includes the installed code that it calls; 0 unless the function is the user's


def function_rows(timetable: Timetable) -> list[FunctionRow]:
    trace = timetable.trace
    functions = Functions(trace)
    times = timetable.calls.time_by_label(timetable.whole - timetable.outside_python, len(trace.frames))
    self_ns = functions.by_name(functions.with_source, times).most_common()
    with_libraries_ns = functions.by_name(functions.users, times)
    del with_libraries_ns[NO_FUNCTION]
    frames = trace.calls.frame[trace.calls.track == timetable.main_track]
    calls = functions.by_name(frames, np.ones(len(frames)))
    return [FunctionRow(name, calls[name], ns / 1000, with_libraries_ns[name] / 1000) for name, ns in self_ns]
