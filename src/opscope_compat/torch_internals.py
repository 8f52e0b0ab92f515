"""Every private name of torch's that the shim uses."""

import importlib
from types import ModuleType
from typing import Any

import torch
from torch._C import _autograd, _profiler

from opscope_compat.moves import LEGACY

KinetoEvent = _autograd._KinetoEvent
ProfilerResult = _autograd._ProfilerResult
ProfilerConfig = _profiler.ProfilerConfig
ProfilerState = _profiler.ProfilerState
ExperimentalConfig = _profiler._ExperimentalConfig
EventType = _profiler._EventType
RecordScope = _profiler.RecordScope
COLLECTOR_SWITCHES = ("_set_fwd_bwd_enabled_val", "_set_record_concrete_inputs_enabled_val")
"""The functions in `SWITCHES_HOME` that set global options of torch's profiler. Both are on by default."""
SWITCHES_HOME = _profiler
demangle = torch._C._demangle

# The names that the old Python modules re-exported from torch's bindings.
BINDINGS: dict[str, Any] = {
    name: getattr(torch.autograd, name)
    for name in (
        "DeviceType",
        "ProfilerActivity",
        "ProfilerState",
        "kineto_available",
        "_ProfilerResult",
        "_disable_profiler",
        "_enable_profiler",
        "_prepare_profiler",
        "_kineto_step",
        "_supported_activities",
    )
}


def legacy_binding(name: str) -> Any:
    """Return a binding of torch's legacy profiler, or None if torch has deleted it."""
    return vars(_autograd).get(name)


def legacy_module() -> ModuleType | None:
    """Return torch's own `profiler_legacy` module, or None if torch has deleted it."""
    try:
        module = importlib.import_module(LEGACY)
    except ImportError:
        return None
    return module if module.__name__ == LEGACY else None
