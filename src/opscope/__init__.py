"""A PyTorch profiler that keeps events in columns. Only recording needs torch, so names load lazily."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opscope._version import __version__ as __version__

if TYPE_CHECKING:
    from opscope.activity_profilers.interface import ActivityEvent as ActivityEvent
    from opscope.activity_profilers.interface import ActivityProfiler as ActivityProfiler
    from opscope.activity_profilers.interface import ActivitySession as ActivitySession
    from opscope.activity_profilers.plugins.c_plugin import load_plugin as load_plugin
    from opscope.activity_profilers.registry import register_activity_profiler as register_activity_profiler
    from opscope.activity_profilers.registry import register_recorder as register_recorder
    from opscope.analysis.ops.averages import Average as Average
    from opscope.config import ProfilerActivity as ProfilerActivity
    from opscope.config import ProfilerConfig as ProfilerConfig
    from opscope.config import ProfilerState as ProfilerState
    from opscope.errors import BuildError as BuildError
    from opscope.errors import FormatError as FormatError
    from opscope.errors import ProfilerError as ProfilerError
    from opscope.errors import ProfilerWarning as ProfilerWarning
    from opscope.guards.profiler import GuardProfiler as GuardProfiler
    from opscope.guards.profiler import profile_guards as profile_guards
    from opscope.recording.labels import record_function as record_function
    from opscope.recording.profiler import profile as profile
    from opscope.recording.profiler import supported_activities as supported_activities
    from opscope.recording.scheduling import ProfilerAction as ProfilerAction
    from opscope.recording.scheduling import schedule as schedule
    from opscope.recording.scheduling import tensorboard_trace_handler as tensorboard_trace_handler
    from opscope.results.averages import Averages as Averages
    from opscope.results.events import Events as Events
    from opscope.results.profile import Profile as Profile
    from opscope.results.profile import load as load
    from opscope.trace.events import Event as Event
    from opscope.trace.identity import ModuleInfo as ModuleInfo
    from opscope.trace.identity import OptimizerInfo as OptimizerInfo
    from opscope.trace.records import DeviceType as DeviceType
    from opscope.trace.records import EventKind as EventKind
    from opscope.trace.trace import Trace as Trace

_NAMES_BY_MODULE = {
    "activity_profilers.plugins.c_plugin": "load_plugin",
    "activity_profilers.interface": "ActivityEvent ActivityProfiler ActivitySession",
    "activity_profilers.registry": "register_activity_profiler register_recorder",
    "analysis.ops.averages": "Average",
    "config": "ProfilerActivity ProfilerConfig ProfilerState",
    "errors": "BuildError FormatError ProfilerError ProfilerWarning",
    "guards.profiler": "GuardProfiler profile_guards",
    "recording.labels": "record_function",
    "recording.profiler": "profile supported_activities",
    "results.averages": "Averages",
    "results.events": "Events",
    "results.profile": "Profile load",
    "recording.scheduling": "ProfilerAction schedule tensorboard_trace_handler",
    "trace.events": "Event",
    "trace.identity": "ModuleInfo OptimizerInfo",
    "trace.records": "DeviceType EventKind",
    "trace.trace": "Trace",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = ["get_include"]
__all__ += _HOMES


def get_include() -> str:
    """The folder to put on the include path for `<opscope/profiler.h>`."""
    return str(Path(__file__).parent / "include")


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'opscope' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"opscope.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
