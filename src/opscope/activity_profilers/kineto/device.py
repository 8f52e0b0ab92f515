"""Reads the device activities that torch's collector reports."""

import json
import os
import re
from typing import Any

import torch

from opscope.activity_profilers.common.device_activities import (
    ANNOTATION,
    OVERHEAD,
    Activities,
    Source,
    json_or_text,
    with_activities,
)
from opscope.trace.numbering import Numbering
from opscope.trace.records import LAUNCH_CATEGORIES
from opscope.trace.trace import Trace

_RUNTIME_CALL = re.compile(r"(cuda|cu|hip)[A-Z]\w+")
_LEFT_OUT = re.compile(r'(?<="correlation": )\d+|(?<=: )"?-?(inf|nan)\b"?')
"""Matches the correlation id, which has its own column, and the numbers that JSON does not allow."""
_PROPERTIES = {
    "name": "name",
    "totalGlobalMem": "total_memory",
    "computeMajor": "major",
    "computeMinor": "minor",
    "maxThreadsPerBlock": "max_threads_per_block",
    "maxThreadsPerMultiprocessor": "max_threads_per_multi_processor",
    "warpSize": "warp_size",
    "sharedMemPerBlock": "shared_memory_per_block",
    "numSms": "multi_processor_count",
    "regsPerMultiprocessor": "regs_per_multiprocessor",
    "sharedMemPerBlockOptin": "shared_memory_per_block_optin",
    "sharedMemPerMultiprocessor": "shared_memory_per_multiprocessor",
}


def cuda_properties() -> list[dict[str, Any]]:
    """Return the properties of each CUDA device under Kineto's names. Kineto only writes them to its file."""
    indices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [
        {"id": index}
        | {key: getattr(known, name) for key, name in _PROPERTIES.items() if hasattr(known, name)}
        for index, known in enumerate(map(torch.cuda.get_device_properties, indices))
    ]


def category_of(event: Any, name: str) -> str | None:
    """Return the category of a device activity, or None for an op or a label."""
    if hasattr(event, "activity_type"):
        category: str = event.activity_type()
        is_activity = category in LAUNCH_CATEGORIES or category == OVERHEAD or int(event.device_type())
        return category if is_activity else None
    # Older versions of torch do not report the category.
    if int(event.device_type()):
        if hasattr(event, "is_user_annotation") and event.is_user_annotation():
            return ANNOTATION
        return {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset"}.get(name[:6], "kernel")
    if event.linked_correlation_id() or (_RUNTIME_CALL.fullmatch(name) and not event.scope()):
        return "cuda_driver" if re.match("cu[A-Z]", name) else "cuda_runtime"
    return OVERHEAD if event.device_index() < 0 and not event.correlation_id() else None


class ActivityReader:
    def __init__(self) -> None:
        self._columns: dict[str, list[int]] = {name: [] for name in Activities.schema()}
        self._names: Numbering[str] = Numbering()
        self._texts: Numbering[str] = Numbering()
        self._details: dict[str, int] = {}
        self._device_type = 0

    def add(self, event: Any, name: str, category: str) -> None:
        start = event.start_ns()
        self._device_type = self._device_type or int(event.device_type())
        is_on_host = not int(event.device_type()) and category != OVERHEAD
        row = {
            "start": start,
            "end": start + max(0, event.duration_ns()),
            "op_id": event.correlation_id() if category == ANNOTATION else event.linked_correlation_id(),
            "correlation": event.correlation_id(),
            "device": os.getpid() if is_on_host else event.device_index(),
            "resource": event.device_resource_id(),
            "category": self._names[category],
            "name": self._names[name],
            "args": self._details_of(event, category),
        }
        for column, value in row.items():
            self._columns[column].append(value)

    def _details_of(self, event: Any, category: str) -> int:
        members = event.metadata_json() if hasattr(event, "metadata_json") else ""
        if not members and int(event.device_type()) and category != ANNOTATION:
            members = f'"device": {event.device_index()}, "stream": {event.device_resource_id()}'
        members = _LEFT_OUT.sub("null", members)
        if members not in self._details:
            details = json_or_text(f"{{{members}}}")
            items = details.items() if isinstance(details, dict) else [("details", members)]
            text = json.dumps({key: value for key, value in items if value is not None})
            self._details[members] = self._texts[text]
        return self._details[members]

    def join(self, ops: Trace, until_ns: int) -> Trace:
        source = Source(Activities(self._columns), list(self._names), list(self._texts), self._device_type)
        return with_activities(ops, source, until_ns)
