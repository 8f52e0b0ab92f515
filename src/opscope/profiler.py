"""`opscope.profile`: the context manager, its schedule and its metadata."""

import json
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from typing_extensions import Self

from opscope.config import DEFAULT_MAX_EVENTS, ProfilerActivity, ProfilerConfig, ProfilerState, as_activities
from opscope.errors import ProfilerError
from opscope.labels import Label
from opscope.results.profile import Profile
from opscope.scheduling import ProfilerAction, as_action
from opscope.session import Session, present_devices, without_absent_devices
from opscope.trace.trace import Trace, concatenate

_RECORDING = (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE)


def supported_activities() -> set[ProfilerActivity]:
    """The CPU and every device that is present: what `profile()` records by default."""
    return {ProfilerActivity.CPU, *present_devices()}


class profile(Profile):
    """Record the ops of a block. The keywords are torch.profiler.profile's, and these:

    enabled: if false, nothing is recorded and `with` gives None.
    all_threads: record every thread, not only this one and those that torch runs on its behalf.
    state: whether a CUDA device is traced, or timed with events around each op.
    max_events: recording stops, with a warning, after so many ops, allocations and Python calls.

    `with_modules` and `post_processing_timeout_s` are accepted and have no effect.
    """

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
    ) -> None:
        config = ProfilerConfig(
            activities=as_activities(supported_activities() if activities is None else activities),
            state=ProfilerState(state),
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            all_threads=all_threads,
            max_events=max_events,
            experimental_config=experimental_config,
        )
        self.enabled = enabled
        self.config = without_absent_devices(config) if enabled else config
        self.schedule = schedule
        self.on_trace_ready = on_trace_ready
        self.acc_events = acc_events
        self.execution_trace_observer = execution_trace_observer
        self.custom_trace_id_callback = custom_trace_id_callback
        self.step_num = 0
        self.current_action = self._action_at(0)
        self._started = False
        self._prepared: Session | None = None
        self._recording: Session | None = None
        self._step_label: Label | None = None
        self._cycles: list[Trace] = []
        self._metadata: dict[str, Any] = {}

    activities = property(lambda self: set(self.config.activities))
    record_shapes = property(lambda self: self.config.record_shapes)
    profile_memory = property(lambda self: self.config.profile_memory)
    with_stack = property(lambda self: self.config.with_stack)
    with_flops = property(lambda self: self.config.with_flops)

    @property
    def use_device(self) -> str | None:
        device = self.config.device
        return None if device is None else str(device.value)

    @property
    def has_result(self) -> bool:
        return bool(self._cycles)

    @property
    def trace(self) -> Trace:
        """The last finished cycle, or with `acc_events` all of them."""
        if not self._cycles:
            raise ProfilerError(f"there is no profile to read: {self._why_empty()}")
        self._cycles = [concatenate(self._cycles)]
        self._cycles[0].info.metadata.update(self._metadata)
        return self._cycles[0]

    def _why_empty(self) -> str:
        if not self.enabled:
            return "the profiler was made with enabled=False"
        if self._recording is not None:
            return "the profiler is still running"
        if self.schedule is not None:
            return f"the schedule has recorded nothing by step {self.step_num}; is step() being called?"
        return "the profiler has not been started"

    def __enter__(self) -> Self:
        self.start()
        return self if self.enabled else None  # type: ignore[return-value]

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if self.execution_trace_observer is not None:
            self.execution_trace_observer.cleanup()

    def __repr__(self) -> str:
        return (
            f"<opscope.profile {f'of {len(self.trace):,} events' if self.has_result else 'with no result'}>"
        )

    def __str__(self) -> str:
        return self.table() if self.has_result else repr(self)

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self.has_result else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self.trace,)

    def start(self) -> None:
        if not self.enabled:
            return
        if self._started:
            raise ProfilerError("this profiler is already running")
        self._begin_step()
        self._started = True

    def step(self) -> None:
        """End one step of the schedule and begin the next."""
        action = self._action_at(self.step_num + 1)
        if self._started:
            self._end_step()
        ends_cycle = self.current_action is ProfilerAction.RECORD_AND_SAVE or action not in _RECORDING
        self.step_num += 1
        self.current_action = action
        if self._started:
            if ends_cycle:
                self._end_cycle()
            self._begin_step()

    def stop(self) -> None:
        """Does nothing if the profiler is not running."""
        if self._started:
            self._end_step()
            self._started = False
            if self._prepared is not None:
                self._prepared.discard()
                self._prepared = None
            self._end_cycle()

    def toggle_collection_dynamic(self, enable: bool, activities: Iterable[Any]) -> None:
        """Pause or resume the recording of some activities."""
        if self._recording is not None:
            self._recording.pause(not enable, as_activities(activities))

    def add_metadata(self, key: str, value: str) -> None:
        """Put a string into the top level of exported traces."""
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        try:
            self._metadata[str(key)] = json.loads(value)
        except ValueError as error:
            raise ValueError(f"the metadata for {key!r} is not JSON: {error}") from None

    preset_metadata_json = add_metadata_json

    def set_custom_trace_id_callback(self, callback: Callable[[], str]) -> None:
        self.custom_trace_id_callback = callback

    def get_trace_id(self) -> str | None:
        return self._metadata.get("trace_id")

    def _action_at(self, step: int) -> ProfilerAction:
        return ProfilerAction.RECORD if self.schedule is None else as_action(self.schedule(step))

    def _begin_step(self) -> None:
        if self.current_action is not ProfilerAction.NONE and self._recording is None:
            self._prepared = self._prepared or Session(self.config)
            if self.current_action in _RECORDING:
                new_id = self.custom_trace_id_callback or (lambda: uuid.uuid4().hex.upper())
                self._metadata["trace_id"] = new_id()
                if self.execution_trace_observer is not None:
                    self.execution_trace_observer.start()
                session, self._prepared = self._prepared, None
                session.start()
                self._recording = session
        if self.schedule is not None and self._recording is not None:
            self._step_label = Label(f"ProfilerStep#{self.step_num}", None).__enter__()

    def _end_step(self) -> None:
        if self._recording is not None:
            self._recording.check_thread()
        if self._step_label is not None:
            self._step_label.__exit__(None, None, None)
            self._step_label = None

    def _end_cycle(self) -> None:
        session, self._recording = self._recording, None
        if session is None:
            return
        if not self.acc_events:
            self._cycles = []
        self._cycles.append(session.stop())
        if self.execution_trace_observer is not None:
            self.execution_trace_observer.stop()
        session.report(self._cycles[-1])
        if self.on_trace_ready is not None and not session.forked:
            self.on_trace_ready(self)
