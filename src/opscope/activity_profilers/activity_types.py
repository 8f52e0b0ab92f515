"""Handles entries of `activities` that select some types of event: `{ProfilerActivity.CUDA: ["GPU_MEMCPY"]}`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from opscope.config import ProfilerActivity, as_activity
from opscope.errors import warn
from opscope.trace.records import LAUNCH_CATEGORIES, EventKind
from opscope.trace.selection import only
from opscope.trace.trace import Trace

_CPU_TYPES = {"CPU_OP", "CPU_INSTANT_EVENT", "USER_ANNOTATION", "EXTERNAL_CORRELATION", "PYTHON_FUNCTION"}
_CATEGORIES = {
    name.upper(): name
    for name in (*LAUNCH_CATEGORIES, "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "overhead")
}
_CATEGORIES["CONCURRENT_KERNEL"] = "kernel"


def wanted_categories(activities: Iterable[Any]) -> frozenset[str] | None:
    """Return the categories of device events to keep, or None for all. As in torch, all CPU events are kept."""
    wanted = None
    choices = (item for entry in activities if isinstance(entry, Mapping) for item in entry.items())
    for activity, choice in choices:
        if getattr(choice, "profiler_configs", None):
            warn("opscope ignores profiler_configs. Use torch.profiler if you need them.")
        names = getattr(choice, "activity_types", choice)
        if unknown := set(names or ()) - _CPU_TYPES - _CATEGORIES.keys():
            raise ValueError(f"There is no activity type {min(unknown)!r}.")
        if names is not None and as_activity(activity) is not ProfilerActivity.CPU:
            wanted = frozenset(_CATEGORIES[name] for name in names if name in _CATEGORIES).union(wanted or ())
    return wanted


def narrowed(trace: Trace, categories: frozenset[str] | None) -> Trace:
    if categories is None:
        return trace
    device_kinds = (EventKind.DEVICE, EventKind.OTHER)
    kept = trace.per_signature(
        signature.kind not in device_kinds or signature.category in categories
        for signature in trace.signatures
    )
    return replace(trace, spans=only(trace.spans, kept))
