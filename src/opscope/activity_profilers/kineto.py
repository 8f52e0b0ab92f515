"""The `kineto` activity profiler: torch's own collector, read into our columns."""

import sys
import time
from typing import Any

from opscope import torch_internals
from opscope.activity_profilers.frame_names import without_own_frames
from opscope.activity_profilers.kineto_reader import KinetoReader
from opscope.config import Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import ProfilerError, warn
from opscope.trace.trace import Trace


class KinetoProfiler:
    name = "kineto"
    activities = tuple(ProfilerActivity)

    def configure(self, config: ProfilerConfig) -> "KinetoSession":
        return KinetoSession(config)


class KinetoSession:
    def __init__(self, config: ProfilerConfig) -> None:
        self._config = config
        self._collector = torch_internals.Collector(config)
        self._result: Any = None
        self._end_ns = 0
        self._earlier_hook: Any = None

    def start(self) -> None:
        self._earlier_hook = sys.getprofile() if self._config.with_stack else None
        if self._earlier_hook is not None:
            warn("the kineto profiler suspends the other sys.setprofile user until it stops")
            sys.setprofile(None)  # or Python 3.10 reports a return from a call that torch never saw
        self._collector.prepare()
        self._collector.start()

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        self._collector.pause(paused, activities)

    def stop(self) -> None:
        if not self._config.all_threads and not torch_internals.thread_is_profiled():
            raise ProfilerError(
                "the events are lost: torch's collector was taken over by a profiler started inside this one, "
                "or the thread that started this one has ended"
            )
        try:
            if self._config.device is not None:
                torch_internals.device_module(self._config.device).synchronize()
        finally:
            self._end_ns = time.time_ns()
            self._result = self._collector.stop()
            if callable(self._earlier_hook):
                sys.setprofile(self._earlier_hook)
            elif hasattr(self._earlier_hook, "enable"):  # cProfile, before Python 3.12
                self._earlier_hook.enable()

    def abandon(self) -> None:
        self._collector.silence_thread()

    def collect(self) -> Trace:
        result, self._result = self._result, None
        reader = KinetoReader(self._config, self._collector.times_with_events)
        return without_own_frames(reader.read(result, self._end_ns))
