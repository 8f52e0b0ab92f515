"""A fast profiler for PyTorch that can say why a job is slow.

The names in `__all__` are public, and docs/api.md describes them. Each is imported on first use, so reading a
saved profile does not need torch.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opscope import pickling
from opscope._version import __version__ as __version__

if TYPE_CHECKING:
    from opscope.activity_profilers.interface import ActivityEvent as ActivityEvent
    from opscope.activity_profilers.interface import ActivityProfiler as ActivityProfiler
    from opscope.activity_profilers.interface import ActivitySession as ActivitySession
    from opscope.activity_profilers.plugins.c_plugin import load_plugin as load_plugin
    from opscope.activity_profilers.registry import register_activity_profiler as register_activity_profiler
    from opscope.activity_profilers.registry import register_recorder as register_recorder
    from opscope.analysis.account.devices import Device as Device
    from opscope.analysis.account.latency import Latency as Latency
    from opscope.analysis.account.lines import Line as Line
    from opscope.analysis.account.steps import Step as Step
    from opscope.analysis.allocations.history import Allocation as Allocation
    from opscope.analysis.allocations.history import Timeline as Timeline
    from opscope.analysis.attribution.modules import ModuleRow as ModuleRow
    from opscope.analysis.causes.finding import Finding as Finding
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
    from opscope.guards.report import EntryReport as EntryReport
    from opscope.guards.report import GuardReport as GuardReport
    from opscope.guards.timing import GuardNode as GuardNode
    from opscope.guards.timing import Timing as Timing
    from opscope.recording.labels import record_function as record_function
    from opscope.recording.profiler import profile as profile
    from opscope.recording.profiler import supported_activities as supported_activities
    from opscope.recording.scheduling import ProfilerAction as ProfilerAction
    from opscope.recording.scheduling import schedule as schedule
    from opscope.recording.scheduling import tensorboard_trace_handler as tensorboard_trace_handler
    from opscope.results.averages import Averages as Averages
    from opscope.results.events import Events as Events
    from opscope.results.explanation import Explanation as Explanation
    from opscope.results.memory import Memory as Memory
    from opscope.results.modules import ModuleRows as ModuleRows
    from opscope.results.profile import Profile as Profile
    from opscope.results.profile import load as load
    from opscope.results.rows import Rows as Rows
    from opscope.trace.contents import TraceInfo as TraceInfo
    from opscope.trace.events import Event as Event
    from opscope.trace.identity import ClassId as ClassId
    from opscope.trace.identity import InstanceId as InstanceId
    from opscope.trace.identity import ModuleInfo as ModuleInfo
    from opscope.trace.identity import OptimizerInfo as OptimizerInfo
    from opscope.trace.identity import ParameterInfo as ParameterInfo
    from opscope.trace.identity import StorageId as StorageId
    from opscope.trace.identity import TensorId as TensorId
    from opscope.trace.identity import TensorInfo as TensorInfo
    from opscope.trace.records import DeviceType as DeviceType
    from opscope.trace.records import EventKind as EventKind
    from opscope.trace.trace import Trace as Trace

_NAMES_BY_MODULE = {
    "activity_profilers.interface": "ActivityEvent ActivityProfiler ActivitySession",
    "activity_profilers.plugins.c_plugin": "load_plugin",
    "activity_profilers.registry": "register_activity_profiler register_recorder",
    "analysis.account.devices": "Device",
    "analysis.account.latency": "Latency",
    "analysis.account.lines": "Line",
    "analysis.account.steps": "Step",
    "analysis.allocations.history": "Allocation Timeline",
    "analysis.attribution.modules": "ModuleRow",
    "analysis.causes.finding": "Finding",
    "analysis.ops.averages": "Average",
    "config": "ProfilerActivity ProfilerConfig ProfilerState",
    "errors": "BuildError FormatError ProfilerError ProfilerWarning",
    "guards.profiler": "GuardProfiler profile_guards",
    "guards.report": "EntryReport GuardReport",
    "guards.timing": "GuardNode Timing",
    "recording.labels": "record_function",
    "recording.profiler": "profile supported_activities",
    "recording.scheduling": "ProfilerAction schedule tensorboard_trace_handler",
    "results.averages": "Averages",
    "results.events": "Events",
    "results.explanation": "Explanation",
    "results.memory": "Memory",
    "results.modules": "ModuleRows",
    "results.profile": "Profile load",
    "results.rows": "Rows",
    "trace.contents": "TraceInfo",
    "trace.events": "Event",
    "trace.identity": "ClassId InstanceId ModuleInfo OptimizerInfo ParameterInfo StorageId TensorId TensorInfo",
    "trace.records": "DeviceType EventKind",
    "trace.trace": "Trace",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = ["get_include"]
__all__ += _HOMES

pickling.accept_old_pickles()


def get_include() -> str:
    """Return the folder to put on the include path for `<opscope/profiler.h>`."""
    return str(Path(__file__).parent / "include")


def load_ipython_extension(shell: Any) -> None:
    """Add `%%opscope`. IPython calls this for `%load_ext opscope`."""
    shell.register_magics(importlib.import_module("opscope.magic").OpscopeMagics)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'opscope' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"opscope.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
