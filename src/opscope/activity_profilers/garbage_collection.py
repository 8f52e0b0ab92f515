"""The built-in plug-in behind `activities=["cpu", "gc"]`: the pauses of Python's garbage collector."""

import gc
import threading
import time

from opscope.activity_profilers.interface import ActivityEvent
from opscope.config import ProfilerConfig


class GarbageCollectionProfiler:
    name = "gc"
    activities = ("gc",)

    def configure(self, config: ProfilerConfig) -> "GarbageCollectionSession | None":
        return GarbageCollectionSession() if "gc" in config.activities else None


class GarbageCollectionSession:
    def __init__(self) -> None:
        self._events: list[ActivityEvent] = []
        self._began_ns: int | None = None

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        began, self._began_ns = self._began_ns, time.time_ns()
        if phase == "stop" and began is not None:
            name, cause = f"gc: generation {details['generation']}", (threading.get_native_id(), began)
            args = {"collected": details["collected"]}
            self._events.append(
                ActivityEvent(name, began, max(began, self._began_ns), caused_at=cause, args=args)
            )

    def start(self) -> None:
        gc.callbacks.append(self._on_collection)

    def stop(self) -> None:
        gc.callbacks.remove(self._on_collection)

    def collect(self) -> list[ActivityEvent]:
        return self._events
