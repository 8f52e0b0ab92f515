"""The `native` activity profiler: our own at::RecordFunction observer, which records the CPU."""

import os
import sys
import threading
from types import CodeType, ModuleType
from typing import Any

from opscope import torch_internals
from opscope.activity_profilers import build
from opscope.activity_profilers.frame_names import FrameNames, without_own_frames
from opscope.activity_profilers.owners import Owners
from opscope.config import Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import warn
from opscope.trace import identity
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import Allocations, Calls, Sightings, Spans
from opscope.trace.trace import Trace, TraceInfo, nested


class NativeProfiler:
    name = "native"
    activities = (ProfilerActivity.CPU,)

    def configure(self, config: ProfilerConfig) -> "NativeSession | None":
        if config.device is not None or torch_internals.asks_for_torch_collector(config.experimental_config):
            return None
        return NativeSession(config, build.load())


class NativeSession:
    def __init__(self, config: ProfilerConfig, observer: ModuleType) -> None:
        self._config = config
        self._observer = observer
        self._recorded: dict[str, Any] = {}
        self._owners = Owners()
        self._hooks_new_threads = config.with_stack and config.all_threads
        self._thread_hook: Any = None

    def start(self) -> None:
        config = self._config
        self._observer.start(
            config.record_shapes,
            config.with_flops,
            config.profile_memory,
            config.all_threads,
            config.profile_memory and config.record_shapes and config.with_stack,
            config.max_events,
        )
        if self._hooks_new_threads:
            self._thread_hook = threading.getprofile()
            threading.setprofile(self._hook_new_thread)
        if config.with_stack:
            codes = torch_internals.MODULE_CALL_CODE, torch_internals.OPTIMIZER_STEP_CODE
            self._observer.trace_python(
                *codes, self._owners.identify, identity, torch_internals.set_eval_frame()
            )

    def _hook_new_thread(self, *event: Any) -> None:
        sys.setprofile(self._thread_hook)  # the observer keeps this one, and passes events on to it
        self._observer.profile_hook(*event)

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        if ProfilerActivity.CPU in activities:
            self._observer.pause(paused)

    def stop(self) -> None:
        self._recorded = self._observer.stop()
        if self._hooks_new_threads:
            threading.setprofile(self._thread_hook)

    def abandon(self) -> None:
        self._observer.abandon()

    def collect(self) -> Trace:
        recorded, self._recorded = self._recorded, {}
        spans = Spans(recorded["spans"])
        trace = Trace(
            info=TraceInfo(
                start_ns=recorded["start_ns"], end_ns=recorded["end_ns"], truncated=recorded["hit_limit"]
            ),
            spans=spans if "parent" in spans.stored else nested(spans),
            allocations=Allocations(recorded["allocations"]),
            sightings=self._owners.finish(recorded["end_ns"]).followed_by(Sightings(recorded["sightings"])),
            owners=self._owners.infos,
            calls=Calls(recorded.get("calls")),
            signatures=[Signature.of_scope(*fields) for fields in recorded["signatures"]],
            tracks=[Track(os.getpid(), system_id, thread) for thread, system_id in recorded["threads"]],
            frames=self._frames(recorded["frames"]) if "frames" in recorded else (),
            texts=recorded["values"],
        )
        if recorded["displaced"]:
            warn("another profiler was started inside this one: allocations and labels may be missing")
        return without_own_frames(trace)

    def _frames(self, recorded: tuple[tuple[CodeType | str, int, int, int], ...]) -> list[Frame]:
        names = FrameNames()

        def name(function: CodeType | str, owner: int, line: int) -> str:
            return (
                function
                if isinstance(function, str)
                else self._owners.call_name(owner) or names.of_code(function, line)
            )

        return [
            Frame(name(function, owner, line), parent, owner) for function, parent, owner, line in recorded
        ]
