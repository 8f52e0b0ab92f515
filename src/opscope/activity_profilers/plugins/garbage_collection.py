"""The built-in plug-in behind `activities=["cpu", "gc"]`: the pauses of Python's garbage collector."""

import gc
import threading
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from opscope.activity_profilers.common import gc_callbacks
from opscope.activity_profilers.interface import ActivityEvent
from opscope.config import ProfilerConfig


class GarbageCollectionProfiler:
    name = "gc"
    activities = ("gc",)

    def configure(self, config: ProfilerConfig) -> "GarbageCollectionSession | None":
        return GarbageCollectionSession() if "gc" in config.activities else None


class GarbageCollectionSession:
    def __init__(self) -> None:
        details: dict[str, dict[str, int]] = {}
        self._readings: list[tuple[int, int, dict[str, dict[str, int]]]] = []
        readers = (time.time_ns, threading.get_native_id, details.copy)
        now: Iterator[Any] = zip(*(iter(reader, None) for reader in readers), strict=True)
        readings = map(self._readings.append, now)
        # Each is called with the phase, "start" or "stop", and the collection's details.
        self._callbacks: list[Any] = [details.__setitem__, gc_callbacks.advancing(readings, readings)]

    def start(self) -> None:
        gc.callbacks.extend(self._callbacks)

    def stop(self) -> None:
        gc.callbacks[:] = [
            other for other in gc.callbacks if all(other is not own for own in self._callbacks)
        ]

    close = stop

    def collect(self) -> Iterator[ActivityEvent]:
        for (began, thread, before), (ended, _, after) in pairwise(self._readings):
            if after.get("stop") is not before.get("stop"):
                details = after["stop"]
                name = f"gc: generation {details['generation']}"
                args = {"collected": details["collected"]}
                yield ActivityEvent(name, began, max(began, ended), caused_at=(thread, began), args=args)
