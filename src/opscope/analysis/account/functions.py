"""Time by Python function, and which functions are the user's own."""

import sys
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.timetable import Timetable
from opscope.trace.nesting import nearest_marked
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

NO_FUNCTION = "(outside any recorded call)"
_FRAMEWORKS = {
    "torch",
    "opscope",
    "transformers",
    "accelerate",
    "deepspeed",
    "torchmetrics",
    "torchvision",
    "triton",
}
_FRAMEWORKS |= {"lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities"}
_OFTEN_INSTALLED = {
    "numpy",
    "scipy",
    "pandas",
    "PIL",
    "tqdm",
    "datasets",
    "IPython",
    "ipykernel",
    "_pytest",
    "pluggy",
}
"""For a file that does not say which packages were installed."""
_COMPREHENSIONS = (": <listcomp>", ": <dictcomp>", ": <setcomp>", ": <genexpr>")
_NO_SOURCE = ("<built-in", "<frozen", "<eval_with_key>", "nn.Module: ")


class Functions:
    """Arrays with an element for each frame, and one more for no frame."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.names = [*(frame.name for frame in trace.frames), NO_FUNCTION]
        self._callers = np.array([frame.parent for frame in trace.frames], np.int32)
        installed = _FRAMEWORKS | set(
            trace.info.context.libraries or (*_OFTEN_INSTALLED, *sys.stdlib_module_names)
        )

        @cache
        def is_users(name: str) -> bool:
            is_elsewhere = name.startswith(_NO_SOURCE) or "-packages/" in name or "/torchinductor_" in name
            return not is_elsewhere and installed.isdisjoint(
                (_package(name), _package(name).removesuffix(".py"))
            )

        self._is_users = np.array([is_users(name) for name in self.names[:-1]], bool)
        self._is_comprehension = np.array([name.endswith(_COMPREHENSIONS) for name in self.names[:-1]], bool)
        """It counts as part of its function."""

    def _nearest(self, marked: Array) -> Array:
        return np.append(nearest_marked(self._callers, marked), NONE)

    def _beginning_with(self, *prefixes: str) -> Array:
        return np.array([name.startswith(prefixes) for name in self.names[:-1]], bool)

    @cached_property
    def users(self) -> Array:
        """The innermost frame of the user's own."""
        return self._nearest(self._is_users & ~self._is_comprehension)

    @cached_property
    def with_source(self) -> Array:
        """A built-in's caller, and any other frame itself."""
        return self._nearest(~self._beginning_with("<built-in") & ~self._is_comprehension)

    @cached_property
    def is_importing(self) -> Array:
        found: Array = self._nearest(self._beginning_with("<frozen importlib")) > self.users
        return found

    @cached_property
    def is_users_doing(self) -> Array:
        """The user's function, and what it calls that is no part of running a model."""
        runs_ops = np.zeros(len(self.names), bool)
        runs_ops[self._trace.spans.frame] = True
        is_framework = np.array([_package(name) in _FRAMEWORKS for name in self.names[:-1]], bool)
        is_framework |= self._beginning_with("nn.Module: ") | (runs_ops[:-1] & ~self._is_users)
        found: Array = self.users > self._nearest(is_framework)  # a frame comes after its caller
        return found

    def by_name(self, frames: Array, amounts: Array) -> Counter[str]:
        sums = np.bincount(frames % len(self.names), amounts, len(self.names))
        found: Counter[str] = Counter()
        for frame in np.flatnonzero(sums).tolist():
            found[self.names[frame]] += int(sums[frame])
        return found

    def dearest(self, frames: Array, amounts: Array) -> str | None:
        """The user's function that most of the amounts came about in, if the profile has one."""
        found = self.by_name(self.users[frames], amounts).most_common(1)
        return found[0][0] if found and found[0][0] != NO_FUNCTION else None


def _package(name: str) -> str:
    return name.partition("(")[0].rpartition("-packages/")[2].partition("/")[0]


def users_python(timetable: Timetable, functions: Functions) -> Intervals:
    """Wherever it runs, in a hook or an optimizer too. It takes stacks to know."""
    if not len(timetable.calls.times):
        return Intervals.of([])
    other_causes = timetable.data | timetable.compiling | timetable.collecting
    return timetable.calls.where(functions.is_users_doing) - timetable.outside_python - other_causes


@dataclass
class FunctionRow:
    """In microseconds, on the main thread, outside ops."""

    function: str
    calls: int
    self_us: float
    """With the built-ins that it calls."""
    with_libraries_us: float
    """For the user's own function: with the installed code that it calls."""


def function_rows(timetable: Timetable) -> list[FunctionRow]:
    functions, calls = Functions(timetable.trace), timetable.trace.calls
    outside_ops = timetable.whole - timetable.outside_python
    times = timetable.calls.time_by_label(outside_ops, len(timetable.trace.frames))
    own, wider = functions.by_name(functions.with_source, times), functions.by_name(functions.users, times)
    frames = calls.frame[calls.track == timetable.main_track]
    counts = functions.by_name(frames, np.ones(len(frames)))
    del wider[NO_FUNCTION]
    return [
        FunctionRow(name, counts[name], time / 1000, wider[name] / 1000) for name, time in own.most_common()
    ]
