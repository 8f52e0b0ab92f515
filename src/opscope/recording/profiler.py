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
from opscope.recording.labels import Label
from opscope.recording.last_steps import LastSteps
from opscope.recording.running import Run
from opscope.recording.scheduling import ProfilerAction, as_action
from opscope.recording.session import Session, present_devices, without_absent_devices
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

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """The CPU and every device that is present: what `profile()` records by default."""
    return {ProfilerActivity.CPU, *present_devices()}


def _public_methods_outside_dynamo(cls: Class) -> Class:
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if not name.startswith("_"):
            setattr(cls, name, outside_dynamo(method))
    return cls


@public
@_public_methods_outside_dynamo
class profile(Profile):
    """Record the ops of a block. The keywords are torch.profiler.profile's, and these:

    enabled: if false, nothing is recorded and `with` gives None.
    all_threads: record every thread, not only this one and those that torch runs on its behalf.
    state: whether a CUDA device is traced, or timed with events around each op.
    max_events: recording stops, with a warning, after so many ops, allocations and Python calls.
    device_buffer_mb: the most that a device's tracer may hold unread, before it drops records.
    keep_last: keep only so many whole steps, as `step()` ends them, in constant memory.

    `with_modules` and `post_processing_timeout_s` are accepted and have no effect.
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
    ) -> None:
        if keep_last is not None and (not isinstance(keep_last, int) or keep_last < 1):
            raise ValueError(f"keep_last must be a number of steps, 1 or more, not {keep_last!r}")
        if keep_last and (schedule is not None or acc_events):
            raise ValueError("keep_last chooses the steps itself, so it takes no schedule and no acc_events")
        if isinstance(activities, Iterator):
            activities = list(activities)
        config = ProfilerConfig(
            activities=as_activities(supported_activities() if activities is None else activities),
            state=ProfilerState(state),
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            all_threads=all_threads,
            max_events=max_events,
            device_buffer_mb=device_buffer_mb,
            experimental_config=experimental_config,
            device_categories=wanted_categories(activities or ()),
        )
        self.keep_last = keep_last
        self._last_steps = LastSteps(keep_last) if keep_last else None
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
        self._run = Run()

    keep_last: int | None = None  # for a pickle from before there was one
    _last_steps: LastSteps | None = None
    activities = property(lambda self: ActivitySet(self.config.activities))
    record_shapes = property(lambda self: self.config.record_shapes)
    profile_memory = property(lambda self: self.config.profile_memory)
    with_stack = property(lambda self: self.config.with_stack)
    with_flops = property(lambda self: self.config.with_flops)

    @property
    def use_device(self) -> str | None:
        device = self.config.device
        return None if device is None else str(device.value)

    @property
    @outside_dynamo
    def has_result(self) -> bool:
        session = self._run.recording
        if (
            session is not None and not session.is_live
        ):  # after an interrupt, or torch's `_disable_profiler()`
            with self._run.lock():
                self._keep_cycle()
        return bool(self._cycles.traces)

    @property
    @outside_dynamo
    def trace(self) -> Trace:
        """The last finished cycle, or with `acc_events` all of them."""
        self._check_result()
        trace = self._cycles.joined()
        trace.info.metadata.update(self._metadata)
        return trace

    @property
    def unfinished_step(self) -> Profile | None:
        """With `keep_last`, what followed the last whole step: after an error, the step that failed."""
        self._check_result()
        trace = self._last_steps.unfinished() if self._last_steps else None
        return None if trace is None else Profile(trace)

    def _summed(self, by_shape: bool, stack_depth: int, by_overload: bool) -> Averages:
        options = (by_shape, stack_depth, by_overload)
        self._check_result()
        return self._cycles.key_averages(*options) if self.acc_events else super()._summed(*options)

    def _check_result(self) -> None:
        if not self.has_result:
            raise ProfilerError(f"there is no profile to read: {self._why_empty()}")

    def _why_empty(self) -> str:
        if not self.enabled:
            return "the profiler was made with enabled=False"
        if self._run.recording is not None:
            return "the profiler is still running"
        if self.schedule is not None:
            return f"the schedule has recorded nothing by step {self.step_num}; is step() being called?"
        return "the profiler has not been started"

    @outside_dynamo
    def __enter__(self) -> Self:
        if not self._run.is_live:
            self._run.cancel_watch = if_exit_is_lost(self, self._run.halt)
        self.start()
        return self if self.enabled else None  # type: ignore[return-value]

    @WatchedExit
    @outside_dynamo
    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._run.cancel_watch()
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
        """A copy is never running."""
        config = self.config
        syncs = torch_internals.is_option_set(config.experimental_config, "enable_cuda_sync_events")
        if not syncs and not torch_internals.asks_for_torch_collector(config.experimental_config):
            all_threads = torch_internals.is_option_set(config.experimental_config, "profile_all_threads")
            # torch 2.4 cannot unpickle its own config.
            config = replace(config, experimental_config=None, all_threads=config.all_threads or all_threads)
        cycles = Cycles()
        cycles.traces = list(self._cycles.traces) if self.has_result else []
        return vars(self) | {
            "config": config,
            "_cycles": cycles,
            "_metadata": dict(self._metadata),
            "_run": Run(),
            "_last_steps": LastSteps(self.keep_last) if self.keep_last else None,
        }

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A result travels alone, so that it opens with no torch and none of the caller's functions."""
        return (Profile, (self.trace,)) if self.has_result else super().__reduce_ex__(protocol)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = self.__copy__()
        for name, value in vars(twin).items():
            if name not in ("config", "execution_trace_observer", "_cycles", "_run"):
                vars(twin)[name] = copy.deepcopy(value, memo)
        return twin

    def start(self) -> None:
        if not self.enabled:
            return
        run = self._run
        with run.lock():
            if run.is_live:
                raise ProfilerError("this profiler is already running")
            try:
                run.halt()
                self._keep_cycle()
                self._last_steps = LastSteps(self.keep_last) if self.keep_last else None
                self._begin_step()
                run.is_started = True
            except BaseException:
                run.halt()
                raise

    def step(self) -> None:
        """End one step of the schedule and begin the next."""
        run = self._run
        with run.lock():
            action = self._action_at(self.step_num + 1)
            if (session := run.recording) is not None:
                session.check_thread_for_step()
                if run.label is None:
                    session.note_step()
            run.end_label()
            ends_cycle = self.current_action is ProfilerAction.RECORD_AND_SAVE or action not in _RECORDING
            if self._last_steps is not None and session is not None:
                self._last_steps.finish_step(self.step_num)
                if session.is_live and self._last_steps.wants_restart(session.size):
                    self._keep_cycle(is_last=False)
            self.step_num += 1
            self.current_action = action
            if run.is_started and ends_cycle:
                self._end_cycle()
            if run.is_started:  # the handler may have stopped it
                self._begin_step()
                if not run.is_started:  # and so may a signal's handler, before all of the step was begun
                    run.halt()
                    run.recording = None

    def stop(self) -> None:
        """On any thread. Does nothing if the profiler is not running."""
        run = self._run
        with run.lock():
            if (session := run.recording) is not None:
                session.check_thread()
            was_warming = run.is_started and self.current_action is ProfilerAction.WARMUP
            completed(run.halt)
            self._end_cycle()
            if was_warming and not self._cycles.traces:  # as in torch, where frameworks go on to read it
                flags = {flag: getattr(self.config, flag) for flag in OPTION_FLAGS}
                info = TraceInfo(left_out=("the profiler was stopped during its warm-up",), **flags)
                self._cycles.traces.append(Trace(info=info))

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pause or resume the recording of some activities."""
        if self._run.recording is not None:
            self._run.recording.pause(not enable, as_activities(activities))

    def add_metadata(self, key: str, value: str) -> None:
        """Put a string into the top level of exported traces."""
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        try:
            self._metadata[str(key)] = json.loads(value)
        except ValueError as error:
            raise ValueError(f"the metadata for {key!r} is not JSON: {error}") from None

    preset_metadata_json = add_metadata_json

    def wait_for_exports(self) -> None:
        """For torch's sake: every export is complete when it returns."""

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self.custom_trace_id_callback = callback

    def get_trace_id(self) -> str | None:
        return self._metadata.get("trace_id")

    def _action_at(self, step: int) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else as_action(self.schedule(step))

    def _begin_step(self) -> None:
        run = self._run
        if self.current_action is not ProfilerAction.NONE and run.recording is None:
            session = run.prepared = run.prepared or Session(self.config)
            if self.current_action in _RECORDING:
                new_id = self.custom_trace_id_callback or (lambda: uuid.uuid4().hex.upper())
                self._metadata["trace_id"] = new_id()
                run.start_prepared(self.execution_trace_observer)
            else:
                session.warm_up()
        elif run.recording is None and (unused := run.prepared) is not None:
            unused.cool_down()
        if (self.schedule is not None or self.keep_last) and run.recording is not None:
            label = run.label = Label(f"{STEP_PREFIX}{self.step_num}", None)
            label.__enter__()
            run.label = label

    def _keep_cycle(self, is_last: bool = True) -> Session | None:
        """Take the events of the session that has recorded, if there is one."""
        run = self._run
        session = run.recording
        if session is None:
            return None
        try:
            run.end_recording()
            trace = session.stop()
        except ProfilerError:  # its events are lost
            run.recording = None
            session.discard()
            raise
        cycles = self._cycles if self.acc_events else Cycles()
        if self._last_steps is not None:
            self._last_steps.add(trace)
            cycles.traces += [uncrossed(self._last_steps.whole())] if is_last else []
        elif not cycles.traces or cycles.traces[-1] is not trace:
            cycles.traces.append(trace)
        self._cycles, run.recording = cycles, None
        session.report(trace)
        return session

    def _end_cycle(self) -> None:
        session = self._keep_cycle()
        if session is not None and not session.forked and self.on_trace_ready is not None:
            self.on_trace_ready(self)
