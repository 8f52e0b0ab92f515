"""The names under which classes are pickled.

A public class is pickled as `opscope.Name`, so its module can move. Pickles from version 0.1 name the modules
that defined the classes then.
"""

import importlib
import sys
from types import ModuleType
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

_MODULES_IN_OLD_PICKLES = {
    "opscope.analysis.averages": "opscope",
    "opscope.analysis.devices": "opscope",
    "opscope.analysis.guard_timing": "opscope",
    "opscope.analysis.guards": "opscope",
    "opscope.analysis.lifetimes": "opscope.analysis.allocations.lifetimes",
    "opscope.analysis.memory": "opscope",
    "opscope.analysis.modules": "opscope",
    "opscope.analysis.steps": "opscope",
    "opscope.labels": "opscope.recording.labels",
    "opscope.profiler": "opscope",
    "opscope.result": "opscope",
    "opscope.running": "opscope.recording.running",
    "opscope.scheduling": "opscope.recording.scheduling",
    "opscope.trace.averages": "opscope",
    "opscope.trace.event_list": "opscope",
}


def public(cls: Class) -> Class:
    """Give a class that `opscope` exports its public name, in pickles and in tracebacks."""
    cls.__module__ = "opscope"
    return cls


class _ModuleOfOldPickles(ModuleType):
    """Looks up classes lazily, because `import opscope` must not import NumPy or torch."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools such as `inspect` ask every module for `__file__`
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES_IN_OLD_PICKLES[self.__name__]), name)


def accept_old_pickles() -> None:
    """Register the old module names. pickle imports `opscope` first, and then finds them in `sys.modules`."""
    for name in _MODULES_IN_OLD_PICKLES:
        sys.modules[name] = _ModuleOfOldPickles(name)
