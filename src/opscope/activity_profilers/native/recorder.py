"""The native recorder, which records the CPU and CUDA with our own at::RecordFunction observer."""

import json
import os
import sys
import threading
from types import CodeType, ModuleType
from typing import Any

import msgspec
import numpy as np
import torch

from opscope import torch_internals
from opscope.activity_profilers.common.clock import clock_gaps
from opscope.activity_profilers.common.device_activities import collective_details
from opscope.activity_profilers.common.frame_names import (
    FrameNames,
    library_files,
    without_own_frames,
    without_stale_stacks,
)
from opscope.activity_profilers.common.line_names import Lines
from opscope.activity_profilers.common.owners import Owners
from opscope.activity_profilers.interface import Recorder
from opscope.activity_profilers.native import build, cuda, self_test
from opscope.config import Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import BuildError
from opscope.trace.contents import STOPPED_FOR_MEMORY, TraceInfo
from opscope.trace.context import Context
from opscope.trace.numbering import Numbering
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Shapes, Sightings, Spans, positions_in
from opscope.trace.trace import Trace, nested
from opscope.uncompiled import set_eval_frame

_OLDEST_TESTED = (2, 4)
_READS_STACKS = sys.version_info < (3, 15)  # Each version of Python lays its frames out anew.
_NOTES = {
    "displaced": "Another profiler was started inside this one, so allocations and labels may be missing.",
    "disabled_by_torch": "torch's _disable_profiler() ended the recording, so later events are missing.",
}
_GAPS = {
    "ran_out_of_memory": STOPPED_FOR_MEMORY,
    "left_out_threads": "Other threads ran ops, which are left out. To record them, pass all_threads=True.",
}
_HOOK_TAKEN = "A tool such as cProfile took the hook sys.setprofile, so later ops have no stacks or modules."


class NativeProfiler:
    name = "native"
    activities = (ProfilerActivity.CPU, ProfilerActivity.CUDA)

    def configure(self, config: ProfilerConfig) -> "NativeSession | None":
        if torch_internals.asks_for_torch_collector(config.experimental_config):
            return None
        if config.device is None:
            _check_untested_torch(_OLDEST_TESTED, "cpu")
            return NativeSession(config, build.load())
        if not cuda.can_record(config):
            return None
        _check_untested_torch(cuda.OLDEST_TESTED, "cuda")
        return NativeSession(config, build.load(), cuda.CudaTracer(config))


def _check_untested_torch(oldest_tested: tuple[int, int], device_type: str) -> None:
    if self_test.is_tested(oldest_tested):
        return
    device = device_type
    if device_type == "cuda":
        device += f":{torch.cuda.current_device() if torch.cuda.is_initialized() else 0}"
    if failure := self_test.failure_of("opscope.cli.self_test", device_type, device):
        raise BuildError(failure)


class NativeSession(Recorder):
    stops_on_any_thread = True

    def __init__(
        self, config: ProfilerConfig, observer: ModuleType, device: cuda.CudaTracer | None = None
    ) -> None:
        self._config = config
        self._observer = observer
        self._device = device
        self._recorded: dict[str, Any] = {}
        self._owners = Owners()
        self._thread_hook: Any = None

    def warm_up(self) -> None:
        if self._device is not None:
            self._device.prepare()

    def cool_down(self) -> None:
        if self._device is not None:
            self._device.stop()

    def start(self) -> None:
        config = self._config
        records_ops = ProfilerActivity.CPU in config.activities
        traces_python = config.with_stack and records_ops
        self._observer.start(
            config.record_shapes,
            config.with_flops,
            config.profile_memory,
            config.all_threads,
            config.profile_memory and config.record_shapes and config.with_stack,
            config.max_events,
            traces_python,
            records_ops,
            config.notices_other_threads and records_ops,
            None if self._device is None else self._device.start(),
            torch_internals.MODULE_CALL_CODE if config.with_lines and records_ops and _READS_STACKS else None,
            config.files_without_lines,
        )
        if traces_python and config.all_threads:
            self._thread_hook = threading.getprofile()
            threading.setprofile(self._hook_new_thread)
        if traces_python:
            codes = torch_internals.MODULE_CALL_CODE, torch_internals.OPTIMIZER_STEP_CODE
            files = (config.opaque_files, library_files() if config.profile_memory else ())
            self._observer.trace_python(*codes, self._owners.identify, set_eval_frame(), *files)

    def _hook_new_thread(self, *event: Any) -> None:
        sys.setprofile(self._thread_hook)  # the observer keeps this one, and passes events on to it
        self._observer.profile_hook(*event)

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        if ProfilerActivity.CPU in activities:
            self._observer.pause(paused)
        if ProfilerActivity.CUDA in activities and self._device is not None:
            self._device.pause(paused)
            self._observer.update_device()

    def is_recording(self) -> bool:
        return bool(self._observer.is_recording())

    def size(self) -> int:
        return int(self._observer.size())

    def wait_for_device(self) -> None:
        if self._device is not None:
            self._device.synchronize()

    def stop(self) -> None:
        self._observer.stop(self._recorded)
        self._unhook_new_threads()
        if self._device is not None:
            self._device.stop()

    def abandon(self) -> None:
        self._observer.abandon()
        if self._device is not None:
            self._device.abandon()
        self._unhook_new_threads()

    def _unhook_new_threads(self) -> None:
        if threading.getprofile() == self._hook_new_thread:
            threading.setprofile(self._thread_hook)

    def collect(self) -> Trace:
        recorded = self._recorded
        spans, texts = _spans_and_texts(recorded)
        lines = Lines()
        if "lines" in recorded:
            spans = spans.with_columns(line=lines.add(recorded["lines"]).take(spans.line))
        allocations = _allocations(recorded, texts)
        gaps = (
            *(gap for flag, gap in _GAPS.items() if recorded[flag]),
            *clock_gaps(recorded["clock_jump_ns"]),
        )
        trace = Trace(
            info=TraceInfo(
                start_ns=recorded["start_ns"],
                end_ns=recorded["end_ns"],
                truncated=recorded["limit_ns"] > 0 and not recorded["ran_out_of_memory"],
                left_out=gaps,
                context=Context(own_pauses=tuple(self._owners.pauses)),
            ),
            spans=spans if "parent" in spans.stored else nested(spans),
            allocations=allocations,
            sightings=self._owners.finish(recorded["end_ns"]).followed_by(Sightings(recorded["sightings"])),
            owners=self._owners.infos,
            calls=Calls(recorded.get("calls")),
            signatures=[Signature.of_scope(*fields) for fields in recorded["signatures"]],
            tracks=[Track(os.getpid(), system_id, thread) for thread, system_id in recorded["threads"]],
            frames=self._frames(recorded["frames"]) if "frames" in recorded else (),
            lines=lines.as_list(),
            shapes=_sampled_shapes(recorded, spans),
            texts=texts,
        )
        self.notes = [note for flag, note in _NOTES.items() if recorded[flag]] + self._owners.notes
        unhooked_thread = recorded.get("unhooked_thread")
        unhooked = [number for number, track in enumerate(trace.tracks) if track.thread == unhooked_thread]
        if unhooked and unhooked[0] in trace.calls.track and not recorded["disabled_by_torch"]:
            self.notes = [*self.notes, _HOOK_TAKEN]
            trace = without_stale_stacks(trace, unhooked[0])
        trace = without_own_frames(trace)
        if self._device is None:
            return trace
        return self._device.join(trace, recorded["limit_ns"], recorded["pthreads"])

    def _frames(self, recorded: tuple[tuple[CodeType | str, int, int, int], ...]) -> list[Frame]:
        names = FrameNames()
        frames = []
        for function, parent, owner, line in recorded:
            if not isinstance(function, str):
                function = self._owners.call_name(owner) or names.of_code(function, line)
            frames.append(Frame(function, parent, owner))
        return frames


def _sampled_shapes(recorded: dict[str, Any], spans: Spans) -> Shapes:
    sampled = {name: np.frombuffer(column, np.int32) for name, column in recorded["sampled_shapes"].items()}
    rows = sampled.pop("row")
    if not len(rows):
        return Shapes()
    shapes = Shapes({"time": spans.start[rows], "track": spans.track[rows], **sampled})
    return shapes.take(shapes.signature != NONE)


def _allocations(recorded: dict[str, Any], texts: list[str]) -> Allocations:
    """Return the allocations, and append their places in the user's code to `texts`."""
    columns = dict(recorded["allocations"])
    frame, line = (np.frombuffer(columns.pop(name), np.int32) for name in ("user_frame", "user_line"))
    if (known := (frame != NONE) & (line > 0)).any():
        pairs, pair = np.unique(frame[known].astype(np.int64) << 32 | line[known], return_inverse=True)
        names = FrameNames()
        places = Numbering[str]()
        unpacked = (divmod(packed, 1 << 32) for packed in pairs.tolist())
        numbers = [places[names.of_code(recorded["frames"][row][0], lineno)] for row, lineno in unpacked]
        columns["place"] = np.full(len(frame), NONE, np.int32)
        columns["place"][known] = np.array(numbers)[pair] + len(texts)
        texts += places
    return Allocations(columns)


def _spans_and_texts(recorded: dict[str, Any]) -> tuple[Spans, list[str]]:
    """Return the spans, with their sparse columns filled in, and the texts that they refer to."""
    spans = Spans(recorded["spans"])
    texts = list(recorded["values"])

    def sparse(name: str) -> list[Array]:
        return [np.frombuffer(recorded[name][part], np.int64) for part in ("row", "value")]

    rows, ids = sparse("record_ids")
    if len(rows):
        spans = spans.with_columns(record_id=np.zeros(len(spans), np.int64))
        spans.record_id[rows] = ids
    if recorded["collectives"] or recorded["keywords"]:
        spans = spans.with_columns(args=np.full(len(spans), NONE, np.int32))
        rows, numbers = sparse("keyword_numbers")
        spans.args[rows] = len(texts) + numbers
        texts += (msgspec.json.encode(keywords, order="sorted").decode() for keywords in recorded["keywords"])
    if collectives := recorded["collectives"]:
        rows = positions_in(spans.correlation, np.array(list(collectives)))
        spans.args[rows] = len(texts) + np.arange(len(collectives))
        texts += (json.dumps(collective_details(facts)) for facts in collectives.values())
    return spans, texts
