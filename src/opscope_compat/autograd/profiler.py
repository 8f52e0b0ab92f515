"""`torch.autograd.profiler` as it was, recording on the opscope core."""

import time
from typing import TYPE_CHECKING, Any

from torch.autograd import profiler as _torch_module
from typing_extensions import deprecated

import opscope
from opscope.activity_profilers.kineto_reader import KinetoReader
from opscope.formats.files import StrPath
from opscope.session import Session
from opscope_compat import moves, torch_internals
from opscope_compat.autograd import forwarding, nvprof
from opscope_compat.autograd.base import OldProfile
from opscope_compat.autograd.configs import ExperimentalConfig, ProfilerConfig
from opscope_compat.autograd.old_view import OldView, ProfilerResult
from opscope_compat.autograd.profiler_util import (
    MEMORY_EVENT_NAME,
    EventList,
    FunctionEvent,
    MemRecordsAcc,
    _filter_name,
    _filter_stack_entry,
    _rewrite_name,
)
from opscope_compat.warnings import OldUse

record_function = _torch_module.record_function
emit_nvtx = _torch_module.emit_nvtx
emit_itt = _torch_module.emit_itt
_ExperimentalConfig = ExperimentalConfig
globals().update(torch_internals.BINDINGS)

_warn_of_profile = OldUse.of(moves.NAMES[f"{moves.PROFILER}.profile"])
_warn_of_use_cuda = OldUse.of(moves.KEYWORDS[f"{moves.PROFILER}.profile", "use_cuda"])
_NOT_GIVEN: Any = type("NotGiven", (int,), {"__repr__": lambda self: "False"})()
"""Equals False and shows as False, yet tells `use_cuda=False`, which torch also refuses, from no keyword."""


@deprecated("Use opscope.profile. To fix your code, run: python -m compat.migrate .", category=None)
class profile(OldProfile, _torch_module.profile):  # type: ignore[misc]
    _function_events: Any
    _unfinished_text = "<unfinished torch.autograd.profile>"

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = _NOT_GIVEN,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_modules: bool = False,
        use_kineto: bool = False,
        use_cpu: bool = True,
        experimental_config: Any = None,
        use_device: str | None = None,
    ) -> None:
        (_warn_of_profile if use_cuda is _NOT_GIVEN else _warn_of_use_cuda)()
        if use_device not in (None, "cuda"):
            raise ValueError(f"the old profiler knows only CUDA; for {use_device!r} use opscope.profile")
        use_cuda = use_cuda or use_device is not None
        self._session: Session | None = None
        self.kineto_results: ProfilerResult | None = None
        self._set_options(
            enabled, use_cuda, record_shapes, with_flops, profile_memory, with_stack, with_modules
        )
        self.use_cpu = use_cpu
        self.experimental_config = experimental_config or torch_internals.ExperimentalConfig()
        activity, state = torch_internals.BINDINGS["ProfilerActivity"], torch_internals.ProfilerState
        traces_kernels = bool(self.use_device and use_kineto)
        self.kineto_activities = {
            *([activity.CPU] if use_cpu else []),
            *([activity.CUDA] if traces_kernels else []),
        }
        self.profiler_kind = state.KINETO_GPU_FALLBACK if self.use_device and not use_kineto else state.KINETO
        if enabled and not self.kineto_activities:
            raise AssertionError(
                "there is nothing to profile: use_cpu=False needs a GPU, use_cuda and use_kineto"
            )

    @property
    def function_events(self) -> Any:
        if self._function_events is None and self.kineto_results is not None:
            self._function_events = self.kineto_results.view.events
        return self._function_events

    @function_events.setter
    def function_events(self, events: Any) -> None:
        self._function_events = events

    def _core_config(self) -> opscope.ProfilerConfig:
        with_events = self.profiler_kind == torch_internals.ProfilerState.KINETO_GPU_FALLBACK
        return opscope.ProfilerConfig(
            activities=frozenset([*self.kineto_activities, *(["cuda"] if with_events else [])]),
            state=opscope.ProfilerState.CUDA_EVENTS if with_events else opscope.ProfilerState.TRACE,
            record_shapes=self.record_shapes,
            profile_memory=self.profile_memory,
            with_stack=self.with_stack,
            with_flops=self.with_flops,
            experimental_config=self.experimental_config,
        )

    def _begin(self) -> None:
        self._prepare_trace()
        self._start_trace()

    def _prepare_trace(self) -> None:
        self._session = Session(self._core_config())
        self.entered = True

    def _start_trace(self) -> None:
        self.entered = True
        self._session = self._session or Session(self._core_config())
        self._session.start()

    _prepare_kineto_trace = _prepare_trace
    _start_kineto_trace = _start_trace

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> bool | None:
        if not self.enabled:
            return None
        if self._session is None:
            raise RuntimeError("the profiler cannot be stopped, as it is not running")
        self._session.check_thread()
        session, self._session = self._session, None
        trace = session.stop()
        self.kineto_results, self._function_events = ProfilerResult(OldView(trace)), None
        session.report(trace)
        return False

    def _is_finished(self) -> bool:
        return self.kineto_results is not None or self._function_events is not None

    def _parse_kineto_results(self, result: Any) -> list[FunctionEvent]:
        return _parse_kineto_results(result)

    def export_chrome_trace(self, path: StrPath) -> None:
        if self.kineto_results is None:
            self._finished_events().export_chrome_trace(path)
        else:
            self.kineto_results.save(path)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        """From the columns, unless the caller has had the event list, and so may have changed it."""
        if self._function_events is None and self.kineto_results is not None:
            return self.kineto_results.view.key_averages(group_by_input_shape, group_by_stack_n)
        return self._finished_events().key_averages(group_by_input_shape, group_by_stack_n)

    def _summable(self) -> EventList:
        return self.key_averages() if self._function_events is None else self._finished_events()


def _parse_kineto_results(result: Any) -> list[FunctionEvent]:
    """Events with no tree yet, from our result or from what `_disable_profiler()` returns."""
    if isinstance(result, ProfilerResult):
        trace = result.view.exact
    else:
        everything = opscope.ProfilerConfig(
            activities=frozenset(["cpu", "cuda"]), with_flops=True, profile_memory=True, with_stack=True
        )
        trace = (
            KinetoReader(everything, times_with_events=True)
            .read(result, time.time_ns())
            .with_info(device="cuda")
        )
    events = list(OldView(trace).events)
    for event in events:
        event.cpu_parent, event.cpu_children = None, []
    return events


_OWN = {
    "parse_kineto_results": _parse_kineto_results,
    "load_nvprof": nvprof.load_nvprof,
    "parse_nvprof_trace": nvprof.parse_nvprof_trace,
    "EnforceUnique": nvprof.EnforceUnique,
}
_REMOVED = {
    name: move for name, move in forwarding.removed_names(moves.PROFILER).items() if name != "profile"
}


def _removed(name: str) -> Any:
    return _OWN.get(name) or forwarding.resolve(forwarding.in_shim(str(_REMOVED[name].torch)))


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
else:
    __getattr__ = forwarding.forwarder(__name__, _REMOVED, _removed)

__all__ = ["MEMORY_EVENT_NAME", "EventList", "FunctionEvent", "MemRecordsAcc", "ProfilerConfig"]
__all__ += ["emit_itt", "emit_nvtx", "profile", "record_function"]
__all__ += [name for name in (*torch_internals.BINDINGS, *_REMOVED) if not name.startswith("_")]
_REEXPORTED = (_filter_name, _filter_stack_entry, _rewrite_name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_REMOVED})
