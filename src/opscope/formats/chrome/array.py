"""Writes the array form of a Chrome trace, as torch's `EventList.export_chrome_trace` does."""

import json
from collections.abc import Iterable
from typing import Any

from opscope.trace.records import MEMORY_NAME, OUT_OF_MEMORY_NAME
from opscope.utils.files import StrPath, write_text


def write_array(events: Iterable[Any], path: StrPath) -> None:
    entries: list[dict[str, Any]] = []
    for event in events:
        name = event.trace_name
        if name in (None, MEMORY_NAME, OUT_OF_MEMORY_NAME):
            continue
        thread = f" node_id:{event.node_id}, thread_id:{event.thread} " if event.is_remote else event.thread
        where = {"ts": event.time_range.start, "tid": thread, "pid": "CPU functions", "args": {}}
        entries.append({"name": name, "ph": "X", "dur": event.time_range.elapsed_us(), **where})
        for _ in event.kernels:
            entries.append({"name": name, "ph": "s", "id": len(entries), "cat": "cpu_to_cuda", **where})
    write_text(path, json.dumps(entries))
