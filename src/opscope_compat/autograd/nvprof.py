"""Reads nvprof's SQLite output, which torch stops doing in 2.17."""

import os
import sqlite3
from bisect import bisect_left, bisect_right
from contextlib import closing
from pathlib import Path

from opscope_compat import torch_internals
from opscope_compat.autograd.event_list import EventList
from opscope_compat.autograd.events import FunctionEvent

# A range is two marker rows with one id: the first is named, the second is not.
_RANGES = """
    SELECT id, MAX(name), MIN(timestamp), MAX(timestamp) FROM CUPTI_ACTIVITY_KIND_MARKER
    GROUP BY id HAVING COUNT(*) = 2 ORDER BY 3
"""
_LAUNCHES = """
    SELECT call.start, call.end, kernel.name, kernel.end - kernel.start
    FROM CUPTI_ACTIVITY_KIND_RUNTIME call JOIN CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL kernel USING (correlationId)
    ORDER BY 1
"""


class EnforceUnique:
    """Raises RuntimeError if `see()` gets the same key twice."""

    def __init__(self) -> None:
        self.seen: set[tuple[object, ...]] = set()

    def see(self, *key: object) -> None:
        if key in self.seen:
            raise RuntimeError(f"duplicate key: {key}")
        self.seen.add(key)


def parse_nvprof_trace(path: str | os.PathLike[str]) -> list[FunctionEvent]:
    """Return the NVTX ranges, with the kernels launched inside each. As in torch, times are in nvprof's unit."""
    uri = Path(path).resolve(strict=True).as_uri()
    with closing(sqlite3.connect(f"{uri}?mode=ro", uri=True)) as database:
        strings = database.execute("SELECT _id_, value FROM StringTable")
        names = {key: torch_internals.demangle(text) for key, text in strings}
        ranges = database.execute(_RANGES).fetchall()
        launches = database.execute(_LAUNCHES).fetchall()
    launch_times = [launch[0] for launch in launches]
    events = []
    for marker, name, start, end in ranges:
        event = FunctionEvent(marker, names[name], 0, start, end, node_id=0)
        inside = slice(bisect_right(launch_times, start), bisect_left(launch_times, end))
        for _, returned, kernel, duration in launches[inside]:
            if returned < end:
                event.append_kernel(names.get(kernel, str(kernel)), 0, duration)
        events.append(event)
    return events


def load_nvprof(path: str | os.PathLike[str]) -> EventList:
    return EventList(parse_nvprof_trace(path))
