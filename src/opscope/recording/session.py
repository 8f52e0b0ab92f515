"""One recording: the activity profilers that take part, from start to Trace."""

import atexit
import gc
import os
import socket
import threading
import time
import weakref
from dataclasses import replace
from typing import Protocol

import torch

from opscope import torch_internals
from opscope.activity_profilers import registry
from opscope.activity_profilers.activity_types import narrowed
from opscope.activity_profilers.common.surroundings import Surroundings
from opscope.activity_profilers.plugins.runner import PluginRunner
from opscope.config import DEVICES, Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import ProfilerError, warn
from opscope.trace.contents import OPTION_FLAGS
from opscope.trace.trace import Trace
from opscope.utils.interrupts import completed, when_dropped

_PROCESS = "this process"
_running: "dict[str, _Recording]" = {}
"""The running recording, if any. `setdefault` claims the slot atomically, so no lock can be left held."""
_warming: "list[_Recording]" = []
"""The recording that is warming up a device's tracer, if any. It yields to any profile that starts."""


class Host(Protocol):
    """A recording of a whole program, which pauses while the program's own profiler runs."""

    def give_way(self) -> None: ...

    def come_back(self) -> None: ...


hosts: list[Host] = []


def present_devices() -> list[ProfilerActivity]:
    return [
        device
        for device in DEVICES
        if torch_internals.can_trace(device) and torch_internals.is_present(device)
    ]


def without_absent_devices(config: ProfilerConfig) -> ProfilerConfig:
    absent = [
        device for device in DEVICES if device in config.activities and not torch_internals.is_present(device)
    ]
    for device in absent:
        warn(f"{device.name} is not available, so only the CPU is profiled.")
    if not absent:
        return config
    return replace(config, activities=config.activities.difference(absent) | {ProfilerActivity.CPU})


class _Recording:
    """The part of a session that is hooked into the process, and so may outlive the session's owner."""

    def __init__(self, config: ProfilerConfig, owner: object) -> None:
        self._owner = weakref.ref(owner)
        self.name, self.recorder = registry.configure_main(config)
        self.plugins = PluginRunner(config)
        self.surroundings = Surroundings()
        self.thread: threading.Thread | None = None
        self._stops_tried = 0
        self.is_forked = False
        self._halting = threading.RLock()

    @property
    def is_forgotten(self) -> bool:
        return self._owner() is None

    @property
    def holds_the_place(self) -> bool:
        return _running.get(_PROCESS) is self

    @property
    def is_live(self) -> bool:
        """Whether it is still recording. torch's `_disable_profiler()` can end it too."""
        if not self.holds_the_place or self.is_forked:
            return False
        is_recording = getattr(self.recorder, "is_recording", None)
        return self.thread is None or is_recording is None or bool(is_recording())

    @property
    def is_on_own_thread(self) -> bool:
        return self.thread is None or self.thread is threading.current_thread() or not self.thread.is_alive()

    @property
    def can_halt_here(self) -> bool:
        return self.is_on_own_thread or getattr(self.recorder, "stops_on_any_thread", False)

    def warm_up(self) -> None:
        if hasattr(self.recorder, "warm_up") and self not in _warming and not _running:
            _make_way()
            _warming.append(self)
            self.recorder.warm_up()

    def cool_down(self) -> None:
        if self in _warming:
            completed(self.recorder.cool_down)  # type: ignore[attr-defined]
            _warming.clear()

    def start(self) -> None:
        _make_way(but_for=self)
        if _running.setdefault(_PROCESS, self) is not self:
            raise _refusal("another opscope profile")
        _warming.clear()
        self.plugins.start()
        self.surroundings.start()
        self.recorder.start()
        torch_internals.announce_profiler(True)
        self.thread = threading.current_thread()
        _running.setdefault(_PROCESS, self)  # a signal handler may have called stop() before all was hooked

    def halt(self) -> None:
        """Remove the hooks that have been installed. This is safe at any point, and can be repeated."""
        with self._halting:
            completed(self._halt)

    def _halt(self) -> None:
        if not self.holds_the_place:
            return
        # A recorder whose stop fails twice must not keep the place for ever.
        self._stops_tried += 1
        try:
            self.recorder.stop()
        except Exception:
            if self._stops_tried == 1:
                raise
        torch_internals.announce_profiler(torch_internals.thread_is_profiled())
        self.surroundings.stop()
        if not self.is_forked:
            self.surroundings.note_groups()
            self.plugins.stop()
        if self.holds_the_place:  # else a signal handler has called stop() meanwhile
            _running.pop(_PROCESS, None)

    def discard(self) -> None:
        try:
            self.cool_down()
            self.halt()
        finally:
            if not self.is_forked:
                self.plugins.release()

    def leave_to_parent(self) -> None:
        self.is_forked = True
        self._halting = threading.RLock()  # a thread that is gone may have held it
        self.recorder.abandon()
        self.surroundings.stop()
        torch_internals.announce_profiler(False)

    def forget(self) -> None:
        """Stop, because the owner was dropped. A recorder that is bound to a thread stops at the next start."""
        if getattr(self.recorder, "stops_on_any_thread", False):
            self.discard()


class Session:
    """One recording. The constructor does the slow work, such as compiling the recorder, so `start` is fast."""

    def __init__(self, config: ProfilerConfig) -> None:
        _make_way()
        if torch_internals.is_option_set(config.experimental_config, "profile_all_threads"):
            config = replace(config, all_threads=True)
        self.config = config
        self._recording = _Recording(config, self)
        self._trace: Trace | None = None
        self._cancel_watch = when_dropped(self, self._recording.forget)

    @property
    def forked(self) -> bool:
        """True in a child that was forked during the recording, where nothing is recorded."""
        return self._recording.is_forked

    @property
    def is_live(self) -> bool:
        return self._recording.is_live

    def warm_up(self) -> None:
        """Turn a device's tracer on ahead of `start`, so that its start-up is not in the profile."""
        self._recording.warm_up()

    def cool_down(self) -> None:
        self._recording.cool_down()

    def start(self) -> None:
        try:
            self._recording.start()
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        """Release a session, started or not, without collecting its events."""
        self._recording.discard()
        self._cancel_watch()
        for host in hosts:
            host.come_back()

    @property
    def size(self) -> int | None:
        """The approximate number of events so far, or None if the recorder cannot tell."""
        size: int | None = getattr(self._recording.recorder, "size", lambda: None)()
        return size

    def check_thread(self) -> None:
        """Raise unless this thread can stop the session."""
        if self.is_live and not self._recording.can_halt_here:
            raise self._wrong_thread(f"stop the {self._recording.name} recorder")

    def check_thread_for_step(self) -> None:
        """Raise unless this thread can step. The step's label and the next cycle belong to the calling thread."""
        if self.is_live and not self._recording.is_on_own_thread and not self.config.all_threads:
            raise self._wrong_thread("call step()")
        self.check_thread()

    @property
    def is_on_own_thread(self) -> bool:
        return self._recording.is_on_own_thread

    def _wrong_thread(self, action: str) -> ProfilerError:
        name = self._recording.thread and self._recording.thread.name
        return ProfilerError(
            f"The profiler was started on thread {name!r}. To {action} from another thread, pass "
            "all_threads=True. The profiler is still running."
        )

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        if self.is_live:
            self._recording.recorder.pause(paused, activities)

    def note_step(self) -> None:
        self._recording.surroundings.step_ends.append(time.time_ns())

    def note_groups(self) -> None:
        """Read the operation counts of the process groups. Call this before a group is destroyed."""
        self._recording.surroundings.note_groups()

    def halt(self) -> None:
        """End the recording. `stop` collects its events later."""
        if not self.forked:
            self._recording.halt()

    def stop(self) -> Trace:
        """End the recording and return its events. This can be called again after an interrupt."""
        if self.forked:
            return Trace()
        if self._trace is None:
            self.check_thread()
            recording = self._recording
            recording.halt()
            self._trace = recording.plugins.join(
                self._described(narrowed(recording.recorder.collect(), self.config.device_categories))
            )
        self.discard()
        return self._trace

    def report(self, trace: Trace) -> None:
        """Warn about what went wrong. Call this after the trace is stored, because a warning may raise."""
        recording = self._recording
        notes = [*getattr(recording.recorder, "notes", ()), *recording.surroundings.notes]
        for failure in [*notes, *recording.plugins.take_failures()]:
            warn(failure)
        if trace.info.truncated:
            warn(f"Recording stopped at max_events={self.config.max_events:,}, so later events are missing.")
        if trace.info.device_is_partial:
            warn(
                f"{trace.info.gaps[-1]} If the buffers were full, record fewer "
                f"steps or raise device_buffer_mb={self.config.device_buffer_mb}. A KINETO_CONFIG file overrides it."
            )

    def _described(self, trace: Trace) -> Trace:
        config = self.config
        rank = world_size = None
        metadata = dict(trace.info.metadata)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            if config.device is not None:
                metadata["distributedInfo"] = torch_internals.process_groups()
        elif os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
            rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        return trace.with_info(
            profiler=self._recording.name,
            device=config.device and torch_internals.device_name(config.device),
            host=socket.gethostname(),
            rank=rank,
            world_size=world_size,
            metadata=metadata,
            context=self._recording.surroundings.context(trace) | trace.info.context,
            **{flag: getattr(config, flag) for flag in OPTION_FLAGS},
        )


def is_taken() -> bool:
    """Whether a profiler, ours or torch's, is running or warming up."""
    is_running = any(not recording.is_forked for recording in _running.values())
    return is_running or bool(_warming) or torch_internals.thread_is_profiled()


def _refusal(which: str) -> ProfilerError:
    return ProfilerError(
        f"Profiler is already enabled: {which} is running, and profiles cannot be nested. If it was left "
        "running by mistake, call its stop() or torch.autograd._disable_profiler()."
    )


def _make_way(but_for: _Recording | None = None) -> None:
    """Remove a recording that has ended or was dropped. Raise if any other profiler is running."""
    for host in hosts:
        host.give_way()
    other = _running.get(_PROCESS)
    if other is not None and other.is_live and not other.is_forgotten:
        gc.collect()  # its owner may be garbage in a cycle
    if other is not None and (not other.is_live or (other.is_forgotten and other.can_halt_here)):
        if other.is_forgotten:
            other.discard()
        else:
            other.halt()
    if _running:
        raise _refusal("another opscope profile")
    if torch_internals.thread_is_profiled():
        raise _refusal("torch's profiler")
    for warm in [recording for recording in _warming if recording is not but_for]:
        warm.cool_down()


def _silence_in_forked_child() -> None:
    """Stop recording in a forked child. A DataLoader worker would record events that nobody collects."""
    _warming.clear()
    if recording := _running.get(_PROCESS):
        recording.leave_to_parent()


@atexit.register
def _halt_torchs_collector() -> None:
    """Stop torch's collector at exit, where it crashes some versions of torch. Its events stay readable."""
    recording = _running.get(_PROCESS)
    if recording is not None and recording.name == "kineto" and recording.is_live and recording.can_halt_here:
        recording.halt()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_silence_in_forked_child)
