"""`opscope.profile`: the context manager, its schedule and its metadata."""

import copy
import inspect
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, SupportsIndex, TypeVar

from typing_extensions import Self

from opscope import torch_internals
from opscope.activity_profilers.activity_types import wanted_categories
from opscope.config import (
    DEFAULT_DEVICE_BUFFER_MB,
    DEFAULT_MAX_EVENTS,
    ActivitySet,
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    as_activities,
)
from opscope.errors import ProfilerError
from opscope.pickling import public
from opscope.recording.devices import present_devices, without_absent_devices
from opscope.recording.scheduling import ProfilerAction, as_action
from opscope.recording.session import Session
from opscope.recording.steps import Steps
from opscope.results.averages import Averages
from opscope.results.cycles import Cycles
from opscope.results.profile import Profile
from opscope.trace.contents import OPTION_FLAGS, TraceInfo
from opscope.trace.records import STEP_PREFIX
from opscope.trace.step_labels import uncrossed
from opscope.trace.trace import Trace
from opscope.uncompiled import outside_dynamo
from opscope.utils.interrupts import WatchedExit, completed, if_exit_is_lost

Class = TypeVar("Class", bound=type)

_RUNNING_STATE = ("_steps", "_is_started", "_cancel_watch")
_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """Return the activities that `profile()` records by default: the CPU and every device that is present."""
    return {ProfilerActivity.CPU, *present_devices()}


def _do_nothing() -> None:
    pass


def _public_methods_outside_dynamo(cls: Class) -> Class:
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_"):
            setattr(cls, name, outside_dynamo(method))
    return cls


@public
@_public_methods_outside_dynamo
class profile(Profile):
    """Record what torch does in a `with` block, or between `start()` and `stop()`. Then read it as a `Profile`.

    Args:
        activities: What to record, such as `["cpu", "cuda"]`. The default is `supported_activities()`.
        schedule: A function from a step's number to a `ProfilerAction`. See `opscope.schedule`.
        on_trace_ready: A function that is called with this profiler at the end of each recorded cycle.
        record_shapes: Record the shapes and types of each op's inputs.
        profile_memory: Record when tensor memory is allocated and freed.
        with_stack: Record Python calls, so that each op has a stack and a module.
        with_flops: Estimate the floating-point operations of some ops. This turns on `record_shapes`.
        with_modules, post_processing_timeout_s: These have no effect. They exist because torch has them.
        experimental_config: torch's `_ExperimentalConfig`. Most of its options select the kineto recorder.
        execution_trace_observer: torch's `ExecutionTraceObserver`, to start and stop with each cycle.
        acc_events: Keep the events of all cycles, and not only of the last one.
        custom_trace_id_callback: A function that returns the id of each cycle. The default id is random.
        enabled: If this is false, nothing is recorded and `with` gives None.
        all_threads: Record every thread, and not only this one and the threads that torch runs for it.
        state: How a CUDA device is timed. See `ProfilerState`.
        max_events: Stop recording, with a warning, after this many ops, allocations and Python calls.
        device_buffer_mb: How many megabytes of unread records a device's tracer holds before it drops new ones.
        keep_last: Keep only this many of the last complete steps, in constant memory. `step()` ends a step.
        with_lines: Record your line for each op and for the time between ops, and what the process uses.
    """

    @outside_dynamo
    def __init__(
        self,
        *,
        activities: Iterable[Any] | None = None,
        schedule: Callable[[int], Any] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool | None = None,
        experimental_config: Any = None,
        execution_trace_observer: Any = None,
        acc_events: bool = False,
        custom_trace_id_callback: Callable[[], str] | None = None,
        post_processing_timeout_s: float | None = None,
        enabled: bool = True,
        all_threads: bool = False,
        state: ProfilerState | str = ProfilerState.TRACE,
        max_events: int = DEFAULT_MAX_EVENTS,
        device_buffer_mb: int = DEFAULT_DEVICE_BUFFER_MB,
        keep_last: int | None = None,
        with_lines: bool = False,
    ) -> None:
        if keep_last is not None and (not isinstance(keep_last, int) or keep_last < 1):
            raise ValueError(f"keep_last must be a number of steps, 1 or more, not {keep_last!r}.")
        if keep_last and (schedule is not None or acc_events):
            raise ValueError("keep_last chooses the steps itself. Remove schedule and acc_events.")
        if isinstance(activities, Iterator):
            activities = list(activities)
        config = ProfilerConfig(
            activities=as_activities(supported_activities() if activities is None else activities),
            state=ProfilerState(state),
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            with_lines=with_lines,
            all_threads=all_threads,
            max_events=max_events,
            device_buffer_mb=device_buffer_mb,
            experimental_config=experimental_config,
            notices_other_threads=True,
            device_categories=wanted_categories(activities or ()),
        )
        self.keep_last = keep_last
        self.enabled = enabled
        self.config = without_absent_devices(config) if enabled else config
        self.schedule = schedule
        self.on_trace_ready = on_trace_ready
        self.acc_events = acc_events
        self.execution_trace_observer = execution_trace_observer
        self.custom_trace_id_callback = custom_trace_id_callback
        self.step_num = 0
        self.current_action = self._action_at(0)
        self._cycles = Cycles()
        self._metadata: dict[str, Any] = {}
        self._reset_running_state()

    def _reset_running_state(self) -> None:
        self._steps = Steps(self.keep_last)
        self._is_started = False
        self._cancel_watch: Callable[[], object] = _do_nothing

    activities = property(
        lambda self: ActivitySet(self.config.activities), doc="The set of activities to record."
    )
    record_shapes = property(lambda self: self.config.record_shapes, doc="Whether input shapes are recorded.")
    profile_memory = property(
        lambda self: self.config.profile_memory, doc="Whether allocations are recorded."
    )
    with_stack = property(lambda self: self.config.with_stack, doc="Whether Python calls are recorded.")
    with_flops = property(lambda self: self.config.with_flops, doc="Whether FLOPs are estimated.")

    @property
    def use_device(self) -> str | None:
        """The type of the device to record, such as "cuda", or None if no device is recorded."""
        device = self.config.device
        return None if device is None else str(device.value)

    @property
    @outside_dynamo
    def has_result(self) -> bool:
        """Whether a recording has finished, so that there is a profile to read."""
        session = self._steps.recording
        # An interrupt, or torch's `_disable_profiler()`, may have ended the session.
        if session is not None and not session.is_live:
            with self._steps.lock():
                self._keep_cycle()
        return bool(self._cycles.traces)

    @property
    @outside_dynamo
    def trace(self) -> Trace:
        """The recorded data of the last finished cycle, or of all cycles with `acc_events`."""
        self._check_result()
        trace = self._cycles.joined()
        trace.info.metadata.update(self._metadata)
        return trace

    @property
    def unfinished_step(self) -> Profile | None:
        """The profile of what followed the last complete step, such as a step that failed. It needs `keep_last`."""
        self._check_result()
        trace = self._steps.last.unfinished() if self._steps.last else None
        return None if trace is None else Profile(trace)

    def _summed(self, by_shape: bool, stack_depth: int, by_overload: bool) -> Averages:
        options = (by_shape, stack_depth, by_overload)
        self._check_result()
        return self._cycles.key_averages(*options) if self.acc_events else super()._summed(*options)

    def _check_result(self) -> None:
        if not self.has_result:
            raise ProfilerError(f"There is no profile to read. {self._why_empty()}")

    def _why_empty(self) -> str:
        if not self.enabled:
            return "The profiler was created with enabled=False."
        if self._steps.recording is not None:
            return "The profiler is still running. Call stop(), or leave the `with` block first."
        if self.schedule is not None:
            return f"The schedule has recorded nothing by step {self.step_num}. Call step() after each step."
        return "The profiler has not been started. Call start(), or use it in a `with` statement."

    @outside_dynamo
    def __enter__(self) -> Self:
        if not self._is_running:
            self._cancel_watch = if_exit_is_lost(self, self._halt)
        self.start()
        return self if self.enabled else None  # type: ignore[return-value]

    @WatchedExit
    @outside_dynamo
    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._cancel_watch()
        self._cancel_watch = _do_nothing
        if self.execution_trace_observer is not None:
            self.execution_trace_observer.cleanup()

    def __repr__(self) -> str:
        return repr(self.events()) if self.has_result else "<unfinished opscope.profile>"

    def __str__(self) -> str:
        return self.table() if self.has_result else repr(self)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self.has_result else None

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self.report() if self.has_result else repr(self))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy, which is never running."""
        config = self.config
        syncs = torch_internals.is_option_set(config.experimental_config, "enable_cuda_sync_events")
        if not syncs and not torch_internals.asks_for_torch_collector(config.experimental_config):
            all_threads = torch_internals.is_option_set(config.experimental_config, "profile_all_threads")
            # torch 2.4 cannot unpickle its own config.
            config = replace(config, experimental_config=None, all_threads=config.all_threads or all_threads)
        cycles = Cycles()
        cycles.traces = list(self._cycles.traces) if self.has_result else []
        state = {name: value for name, value in vars(self).items() if name not in _RUNNING_STATE}
        return state | {"config": config, "_cycles": cycles, "_metadata": dict(self._metadata)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_running_state()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle a finished profiler as a `Profile`, which opens without torch and the caller's functions."""
        return (Profile, (self.trace,)) if self.has_result else super().__reduce_ex__(protocol)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self.__copy__()
        for name, value in vars(twin).items():
            if name not in ("config", "execution_trace_observer", "_cycles", *_RUNNING_STATE):
                vars(twin)[name] = copy.deepcopy(value, memo)
        return twin

    def start(self) -> None:
        """Start recording, or start the schedule. Raise `ProfilerError` if a profiler is already running."""
        if not self.enabled:
            return
        with self._steps.lock():
            if self._is_running:
                raise ProfilerError(
                    "This profiler is already running. Call stop() before you start it again."
                )
            try:
                self._halt()
                self._keep_cycle()
                self._steps.forget_last_steps()
                self._begin_step()
                self._is_started = True
            except BaseException:
                self._halt()
                raise

    def step(self) -> None:
        """End the current step and begin the next. Call this once in each iteration of your loop."""
        steps = self._steps
        with steps.lock():
            action = self._action_at(self.step_num + 1)
            if (session := steps.recording) is not None:
                session.check_thread_for_step()
                if not steps.has_label:
                    session.note_step()
            steps.end_step(self.step_num)
            if steps.wants_restart:
                self._keep_cycle(is_last=False)
            ends_cycle = self.current_action is ProfilerAction.RECORD_AND_SAVE or action not in _RECORDING
            self.step_num += 1
            self.current_action = action
            if self._is_started and ends_cycle:
                self._end_cycle()
            if self._is_started:  # `on_trace_ready` may have stopped the profiler
                self._begin_step()
                if not self._is_started:  # a signal handler stopped it during `_begin_step`
                    steps.stop()
                    steps.forget_recording()

    def stop(self) -> None:
        """Stop recording. This does nothing if the profiler is not running.

        Any thread may call it. The kineto recorder allows that only with `all_threads=True`.
        """
        with self._steps.lock():
            if (session := self._steps.recording) is not None:
                session.check_thread()
            was_warming = self._is_started and self.current_action is ProfilerAction.WARMUP
            completed(self._halt)
            self._end_cycle()
            if was_warming and not self._cycles.traces:  # frameworks expect an empty result, as in torch
                flags = {flag: getattr(self.config, flag) for flag in OPTION_FLAGS}
                info = TraceInfo(left_out=("the profiler was stopped during its warm-up",), **flags)
                self._cycles.traces.append(Trace(info=info))

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pause the recording of the given activities, or resume it if `enable` is true."""
        if (session := self._steps.recording) is not None:
            session.pause(not enable, as_activities(activities))

    def add_metadata(self, key: str, value: str) -> None:
        """Add a string under `key` to the top level of exported traces."""
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """Add a value, given as JSON text, under `key` to the top level of exported traces."""
        try:
            self._metadata[str(key)] = json.loads(value)
        except ValueError as error:
            raise ValueError(f"The metadata for {key!r} is not JSON: {error}.") from None

    preset_metadata_json = add_metadata_json

    def wait_for_exports(self) -> None:
        """Do nothing, because opscope never exports in the background. The method exists because torch has it."""

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        """Set the function that returns the id of each later cycle."""
        self.custom_trace_id_callback = callback

    def get_trace_id(self) -> str | None:
        """Return the id of the latest cycle, or None if no cycle has started."""
        return self._metadata.get("trace_id")

    def _action_at(self, step: int) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else as_action(self.schedule(step))

    @property
    def _is_running(self) -> bool:
        session = self._steps.recording
        return self._is_started and (session is None or session.is_live)

    def _halt(self) -> None:
        self._is_started = False
        self._steps.stop()

    def _begin_step(self) -> None:
        steps = self._steps
        if steps.recording is None and self.current_action is not ProfilerAction.NONE:
            session = steps.prepare(lambda: Session(self.config, owner=self))
            if self.current_action in _RECORDING:
                new_id = self.custom_trace_id_callback or (lambda: uuid.uuid4().hex.upper())
                self._metadata["trace_id"] = new_id()
                steps.start(session, self.execution_trace_observer)
            else:
                session.warm_up()
        elif (unused := steps.prepared) is not None:
            unused.cool_down()
        if (self.schedule is not None or self.keep_last) and steps.recording is not None:
            steps.begin_step(f"{STEP_PREFIX}{self.step_num}")

    def _keep_cycle(self, is_last: bool = True) -> Session | None:
        """Stop the session that is recording, if there is one, keep its events, and return it."""
        steps = self._steps
        session = steps.recording
        if session is None:
            return None
        trace = steps.collect(session)
        cycles = self._cycles if self.acc_events else Cycles()
        if steps.last is not None:
            cycles.traces += [uncrossed(steps.last.whole())] if is_last else []
        elif not cycles.traces or cycles.traces[-1] is not trace:
            cycles.traces.append(trace)
        self._cycles = cycles
        steps.forget_recording()
        session.report(trace)
        return session

    def _end_cycle(self) -> None:
        session = self._keep_cycle()
        if session is not None and not session.is_forked and self.on_trace_ready is not None:
            self.on_trace_ready(self)
