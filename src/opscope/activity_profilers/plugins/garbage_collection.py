"""The built-in plug-in behind `activities=["cpu", "gc"]`: the pauses of Python's garbage collector."""

import gc
import threading
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

from opscope.activity_profilers.interface import ActivityEvent
from opscope.config import ProfilerConfig


class GarbageCollectionProfiler:
    name = "gc"
    activities = ("gc",)

    def configure(self, config: ProfilerConfig) -> "GarbageCollectionSession | None":
        return GarbageCollectionSession() if "gc" in config.activities else None


class GarbageCollectionSession:
    """Its callbacks are built-ins. Python prints and drops whatever one raises, and so would a Ctrl-C in ours."""

    def __init__(self) -> None:
        details: dict[str, dict[str, int]] = {}
        self._readings: list[tuple[int, int, dict[str, dict[str, int]]]] = []
        now = zip(
            iter(time.time_ns, None),
            iter(threading.get_native_id, None),
            iter(details.copy, None),
            strict=True,
        )
        take_reading = property(partial(next, map(self._readings.append, now)))
        phases = type("Phases", (), {"start": take_reading, "stop": take_reading})()
        # Each is called with the phase, "start" or "stop", and the collection's details.
        self._callbacks: list[Any] = [details.__setitem__, partial(getattr, phases)]

    def start(self) -> None:
        gc.callbacks.extend(self._callbacks)

    def stop(self) -> None:
        gc.callbacks[:] = [one for one in gc.callbacks if not any(one is own for own in self._callbacks)]

    close = stop

    def collect(self) -> Iterator[ActivityEvent]:
        for (began, thread, before), (ended, _, after) in pairwise(self._readings):
            if after.get("stop") is not before.get("stop"):
                details = after["stop"]
                yield ActivityEvent(
                    f"gc: generation {details['generation']}",
                    began,
                    max(began, ended),
                    caused_at=(thread, began),
                    args={"collected": details["collected"]},
                )
