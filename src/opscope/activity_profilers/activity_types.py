"""Entries of `activities` such as `{ProfilerActivity.CUDA: ["GPU_MEMCPY"]}`, which ask for only some kinds of event."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from opscope.config import ProfilerActivity, as_activity
from opscope.errors import warn
from opscope.trace.records import LAUNCH_CATEGORIES, EventKind
from opscope.trace.selection import only
from opscope.trace.trace import Trace

_OF_THE_CPU = {"CPU_OP", "CPU_INSTANT_EVENT", "USER_ANNOTATION", "EXTERNAL_CORRELATION", "PYTHON_FUNCTION"}
_CATEGORIES = {
    name.upper(): name
    for name in (*LAUNCH_CATEGORIES, "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "overhead")
}
_CATEGORIES["CONCURRENT_KERNEL"] = "kernel"


def wanted_categories(activities: Iterable[Any]) -> frozenset[str] | None:
    """Of a device's events, or None for all. Those of the CPU are checked, and all kept, as in torch's results."""
    wanted = None
    for activity, choice in (
        item for entry in activities if isinstance(entry, Mapping) for item in entry.items()
    ):
        if getattr(choice, "profiler_configs", None):
            warn("profiler_configs, such as Cuspy's, need torch.profiler, and are ignored")
        names = getattr(choice, "activity_types", choice)
        if unknown := set(names or ()) - _OF_THE_CPU - _CATEGORIES.keys():
            raise ValueError(f"there is no activity type {min(unknown)!r}")
        if names is not None and as_activity(activity) is not ProfilerActivity.CPU:
            wanted = frozenset(_CATEGORIES[name] for name in names if name in _CATEGORIES).union(wanted or ())
    return wanted


def narrowed(trace: Trace, categories: frozenset[str] | None) -> Trace:
    if categories is None:
        return trace
    of_a_device = (EventKind.DEVICE, EventKind.OTHER)
    kept = trace.per_signature(
        one.kind not in of_a_device or one.category in categories for one in trace.signatures
    )
    return replace(trace, spans=only(trace.spans, kept))
