"""The array form of a Chrome trace, as `EventList.export_chrome_trace` writes it."""

import json
from collections.abc import Iterable
from typing import Any

from opscope.trace.records import MEMORY_NAME, OUT_OF_MEMORY_NAME
from opscope.utils.files import StrPath, replacing


def write_array(events: Iterable[Any], path: StrPath) -> None:
    entries: list[dict[str, Any]] = []
    for event in events:
        if event.trace_name in (None, MEMORY_NAME, OUT_OF_MEMORY_NAME):
            continue
        thread = f" node_id:{event.node_id}, thread_id:{event.thread} " if event.is_remote else event.thread
        where = {"ts": event.time_range.start, "tid": thread, "pid": "CPU functions", "args": {}}
        entries.append({"name": event.trace_name, "ph": "X", "dur": event.time_range.elapsed_us(), **where})
        for _ in event.kernels:
            entries.append(
                {"name": event.trace_name, "ph": "s", "id": len(entries), "cat": "cpu_to_cuda", **where}
            )
    with replacing(path) as file:
        file.write(json.dumps(entries).encode())
