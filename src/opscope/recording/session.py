"""One recording, from its start to its Trace."""

import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import torch

from opscope import torch_internals
from opscope.activity_profilers import registry
from opscope.activity_profilers.activity_types import narrowed
from opscope.activity_profilers.common.surroundings import Surroundings
from opscope.activity_profilers.lines.sampler import Sampler
from opscope.activity_profilers.plugins.runner import PluginRunner
from opscope.config import Activity, ProfilerActivity, ProfilerConfig
from opscope.errors import ProfilerError, warn
from opscope.recording import slot
from opscope.trace.contents import OPTION_FLAGS
from opscope.trace.context import OptimizerCall
from opscope.trace.device_records import with_device_gaps
from opscope.trace.graph_captures import with_captured_origins
from opscope.trace.trace import Trace
from opscope.utils.interrupts import completed, when_dropped
from opscope.utils.threads import Thread, this_thread


def _is_in_a_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def rank_and_world_size() -> tuple[int, int] | tuple[None, None]:
    """Before the process has joined its group, go by what its launcher has set."""
    if _is_in_a_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if os.environ.get("RANK", "").isdigit() and os.environ.get("WORLD_SIZE", "").isdigit():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return None, None


class State(Enum):
    READY = auto()
    """Nothing is hooked, although a device's tracer may be warming up."""
    STARTING = auto()
    RECORDING = auto()
    STOPPED = auto()
    """The hooks are removed, and the events wait for `collect`."""
    COLLECTED = auto()
    DISCARDED = auto()
    FORKED = auto()
    """This is a child that was forked during the recording. It records nothing."""


class Session:
    """One recording. The constructor does the slow work, such as compiling the recorder, so `start` is fast.

    A session ends with `stop` and `collect`, or with `discard`. Each can be called again after an interrupt.
    The session also stops when its `owner` is dropped.
    """

    def __init__(self, config: ProfilerConfig, owner: object) -> None:
        slot.make_way()
        if torch_internals.is_option_set(config.experimental_config, "profile_all_threads"):
            config = replace(config, all_threads=True)
        self.config = config
        self.state = State.READY
        self._owner = weakref.ref(owner)
        self.recorder_name, self._recorder = registry.configure_main(config)
        self._plugins = PluginRunner(config)
        self._surroundings = Surroundings(config)
        self._sampler = Sampler(config)
        self._observer: Any = None
        self._thread: Thread | None = None
        self._stops_tried = 0
        self._stopping = threading.RLock()
        self._trace: Trace | None = None
        self._cancel_watch: Callable[[], None] = lambda: None  # in case the next line is interrupted
        self._cancel_watch = when_dropped(owner, self._forget)

    @property
    def has_started(self) -> bool:
        """Whether there is something to collect."""
        return self.state in (State.RECORDING, State.STOPPED, State.COLLECTED, State.FORKED)

    @property
    def is_forked(self) -> bool:
        return self.state is State.FORKED

    @property
    def is_forgotten(self) -> bool:
        return self._owner() is None

    @property
    def is_live(self) -> bool:
        """Whether it is still recording. torch's `_disable_profiler()` can end it too."""
        if slot.running() is not self or self.is_forked:
            return False
        return self.state is State.STARTING or self._recorder.is_recording()

    @property
    def is_on_own_thread(self) -> bool:
        return self._thread is None or self._thread is this_thread() or not self._thread.is_alive()

    @property
    def can_stop_here(self) -> bool:
        return self.is_on_own_thread or self._recorder.stops_on_any_thread

    @property
    def size(self) -> int | None:
        """The approximate number of events so far, or None if the recorder cannot tell."""
        return self._recorder.size()

    # Starting.

    def warm_up(self) -> None:
        """Turn a device's tracer on ahead of `start`, so that its start-up is not in the profile."""
        if self not in slot.warming and slot.running() is None:
            slot.make_way()
            slot.warming.append(self)
            self._recorder.warm_up()

    def cool_down(self) -> None:
        if self in slot.warming:
            completed(self._recorder.cool_down)
            slot.warming.clear()

    def start(self, execution_trace_observer: Any = None) -> None:
        try:
            self.state = State.STARTING
            slot.make_way(but_for=self)
            slot.claim(self)
            slot.warming.clear()
            self._observer = execution_trace_observer
            if execution_trace_observer is not None:
                execution_trace_observer.start()
            self._plugins.start()
            self._surroundings.start()
            self._sampler.start()
            self._recorder.start()
            torch_internals.announce_profiler(True)
            self._thread = this_thread()
            self.state = State.RECORDING
            slot.claim(self)  # A signal handler may have called stop() before all was hooked.
        except BaseException:
            self.discard()
            raise

    # Recording.

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None:
        if self.is_live:
            self._recorder.pause(paused, activities)
            if ProfilerActivity.CPU in activities:
                self._sampler.pause(paused)

    def note_step(self) -> None:
        self._surroundings.step_ends.append(time.time_ns())

    def note_optimizer(self, number: int) -> None:
        self._surroundings.optimizer_calls.append(OptimizerCall(time.time_ns(), number))

    def note_groups(self) -> None:
        """Read the operation counts of the process groups. Call this before a group is destroyed."""
        self._surroundings.note_groups()

    def check_thread(self) -> None:
        """Raise unless this thread can stop the session."""
        if self.is_live and not self.can_stop_here:
            raise self._wrong_thread(f"stop the {self.recorder_name} recorder")

    def check_thread_for_step(self) -> None:
        """Raise unless this thread can step. The step's label and the next cycle belong to the calling thread."""
        if self.is_live and not self.is_on_own_thread and not self.config.all_threads:
            raise self._wrong_thread("call step()")
        self.check_thread()

    def _wrong_thread(self, action: str) -> ProfilerError:
        name = self._thread and self._thread.name
        return ProfilerError(
            f"The profiler was started on thread {name!r}. To {action} from another thread, pass "
            "all_threads=True. The profiler is still running."
        )

    # Ending.

    def stop(self, waits_for_device: bool = True) -> None:
        """Remove the hooks. This is safe at any point."""
        if not self.is_forked:
            self._unhook(waits_for_device)

    def collect(self) -> Trace:
        """Stop, and return the events."""
        if self.is_forked:
            return Trace()
        if self._trace is None:
            self.check_thread()
            self.stop()
            ops = narrowed(self._recorder.collect(), self.config.device_categories)
            trace = self._plugins.join(self._described(self._sampler.join(ops)))
            if self.config.device and self.config.device_categories is None and not trace.info.gaps:
                trace = with_device_gaps(trace)
            self._trace = with_captured_origins(trace)
        self.discard()
        return self._trace

    def discard(self) -> None:
        """Release the session, started or not, without collecting any more."""
        self._release()
        for host in slot.hosts:
            host.come_back()

    def vacate(self) -> None:
        """Free the slot for another session. The owner, if it still exists, can collect the events later."""
        if self.is_forgotten:
            self._release()
        else:
            self._unhook()

    def leave_to_parent(self) -> None:
        self.state = State.FORKED
        self._stopping = threading.RLock()  # A thread that is gone may have held it.
        self._recorder.abandon()
        self._surroundings.stop()
        torch_internals.announce_profiler(False)

    def on_exit(self) -> None:
        """Stop torch's collector, which crashes some versions of torch at exit. Its events stay readable."""
        if self.recorder_name == "kineto" and self.is_live and self.can_stop_here:
            self.stop()

    def _forget(self) -> None:
        """Stop, because the owner was dropped. A recorder that is bound to a thread stops at the next start."""
        if self._recorder.stops_on_any_thread:
            self._release()

    def _release(self) -> None:
        try:
            self.cool_down()
            self._unhook()
        finally:
            if not self.is_forked:
                self.state = State.DISCARDED if self._trace is None else State.COLLECTED
                self._plugins.release()
        self._cancel_watch()

    def _unhook(self, waits_for_device: bool = True) -> None:
        with self._stopping:
            completed(lambda: self._unhook_once(waits_for_device))

    def _unhook_once(self, waits_for_device: bool) -> None:
        if slot.running() is not self:
            return
        # A recorder whose stop fails twice must not keep the slot for ever.
        self._stops_tried += 1
        try:
            if waits_for_device:
                self._recorder.wait_for_device()
            self._surroundings.note_totals()
            self._recorder.stop()
        except Exception:
            if self._stops_tried == 1:
                raise
        torch_internals.announce_profiler(torch_internals.thread_is_profiled())
        self._surroundings.stop()
        if not self.is_forked:
            self._sampler.stop()
            self._surroundings.note_groups()
            self._plugins.stop()
            self._stop_observer()
        if self.state is State.RECORDING:
            self.state = State.STOPPED
        slot.release(self)

    def _stop_observer(self) -> None:
        observer = self._observer
        if observer is not None:
            observer.stop()
            self._observer = None

    # The result.

    def problems(self, trace: Trace) -> list[str]:
        """Return a message for each thing that went wrong."""
        notes = [*self._recorder.notes, *self._surroundings.notes, *self._sampler.notes]
        messages = [*trace.info.left_out, *notes, *self._plugins.take_failures()]
        if trace.info.truncated:
            limit = self.config.max_events
            messages.append(f"Recording stopped at max_events={limit:,}, so later events are missing.")
        if trace.info.device_is_partial:
            messages.append(
                f"{trace.info.gaps[-1]} If the buffers were full, record fewer "
                f"steps or raise device_buffer_mb={self.config.device_buffer_mb}. A KINETO_CONFIG file overrides it."
            )
        return messages

    def report(self, trace: Trace) -> None:
        """Warn about what went wrong. Call this after the trace is stored, because a warning may raise."""
        for message in self.problems(trace):
            warn(message)

    def _described(self, trace: Trace) -> Trace:
        config = self.config
        rank, world_size = rank_and_world_size()
        metadata = dict(trace.info.metadata)
        if config.device is not None and _is_in_a_group():
            metadata["distributedInfo"] = torch_internals.process_groups()
        return trace.with_info(
            profiler=self.recorder_name,
            device=config.device and torch_internals.device_name(config.device),
            host=socket.gethostname(),
            rank=rank,
            world_size=world_size,
            metadata=metadata,
            context=self._surroundings.context(trace) | trace.info.context,
            **{flag: getattr(config, flag) for flag in OPTION_FLAGS},
        )
