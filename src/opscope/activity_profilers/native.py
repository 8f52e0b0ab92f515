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
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import Allocations, Calls, Sightings, Spans
from opscope.trace.trace import Trace, TraceInfo, nested
from opscope.uncompiled import set_eval_frame

_NOTES = {
    "displaced": "another profiler was started inside this one: allocations and labels may be missing",
    "disabled_by_torch": "torch's _disable_profiler() ended the recording; the profile holds what came before",
}


class NativeProfiler:
    name = "native"
    activities = (ProfilerActivity.CPU,)

    def configure(self, config: ProfilerConfig) -> "NativeSession | None":
        if config.device is not None or torch_internals.asks_for_torch_collector(config.experimental_config):
            return None
        return NativeSession(config, build.load())


class NativeSession:
    stops_on_any_thread = True

    def __init__(self, config: ProfilerConfig, observer: ModuleType) -> None:
        self._config = config
        self._observer = observer
        self._recorded: dict[str, Any] = {}
        self._owners = Owners()
        self._thread_hook: Any = None
        self.notes: list[str] = []

    def start(self) -> None:
        config = self._config
        self._observer.start(
            config.record_shapes,
            config.with_flops,
            config.profile_memory,
            config.all_threads,
            config.profile_memory and config.record_shapes and config.with_stack,
            config.max_events,
            config.with_stack,
        )
        if config.with_stack and config.all_threads:
            self._thread_hook = threading.getprofile()
            threading.setprofile(self._hook_new_thread)
        if config.with_stack:
            codes = torch_internals.MODULE_CALL_CODE, torch_internals.OPTIMIZER_STEP_CODE
            self._observer.trace_python(*codes, self._owners.identify, set_eval_frame())

    def _hook_new_thread(self, *event: Any) -> None:
        sys.setprofile(self._thread_hook)  # the observer keeps this one, and passes events on to it
        self._observer.profile_hook(*event)

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        if ProfilerActivity.CPU in activities:
            self._observer.pause(paused)

    def is_recording(self) -> bool:
        return bool(self._observer.is_recording())

    def stop(self) -> None:
        self._observer.stop(self._recorded)
        self._unhook_new_threads()

    def abandon(self) -> None:
        self._observer.abandon()
        self._unhook_new_threads()

    def _unhook_new_threads(self) -> None:
        if threading.getprofile() == self._hook_new_thread:
            threading.setprofile(self._thread_hook)

    def collect(self) -> Trace:
        recorded = self._recorded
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
        self.notes = [note for flag, note in _NOTES.items() if recorded[flag]] + self._owners.notes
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
