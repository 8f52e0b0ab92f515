"""`torch.autograd.profiler` as it was, recording on the opscope core."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import profiler as _torch_module
from typing_extensions import deprecated

import opscope
from opscope.config import as_activities
from opscope.files import StrPath
from opscope_compat import moves, torch_internals
from opscope_compat.autograd import borrowed, forwarding, nvprof
from opscope_compat.autograd.base import OldProfile
from opscope_compat.autograd.configs import OPTIONS_OF, ExperimentalConfig, ProfilerConfig
from opscope_compat.autograd.old_view import OldView, ProfilerResult
from opscope_compat.autograd.profiler_util import (
    MEMORY_EVENT_NAME,
    EventList,
    FunctionEvent,
    MemRecordsAcc,
    _filter_name,  # noqa: F401  (the old module had these three)
    _filter_stack_entry,  # noqa: F401
    _rewrite_name,  # noqa: F401
)
from opscope_compat.autograd.profiler_util import FunctionEventAvg as _Row
from opscope_compat.keywords import with_old_keywords
from opscope_compat.members import is_customized
from opscope_compat.warnings import OldUse

if TYPE_CHECKING:
    from opscope.session import Session

record_function = _torch_module.record_function
emit_nvtx = _torch_module.emit_nvtx
emit_itt = _torch_module.emit_itt
_ExperimentalConfig = ExperimentalConfig
globals().update(torch_internals.BINDINGS)

_warn_of_profile = OldUse.of(moves.NAMES[f"{moves.PROFILER}.profile"])


@deprecated("Use opscope.profile. To fix your code, run: python -m compat.migrate .", category=None)
class profile(OldProfile, _torch_module.profile):  # type: ignore[misc]
    # Mangled, as a subclass may have a `_session` of its own.
    __session: "Session | None" = None
    __events: Any = None
    __unread: OldView | None = None
    """The recording, until someone asks for `function_events` or replaces them."""
    _unfinished_text = "<unfinished torch.autograd.profile>"

    @with_old_keywords(f"{moves.PROFILER}.profile", otherwise=_warn_of_profile)
    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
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
        if use_device not in (None, "cuda"):
            raise ValueError(f"the old profiler knows only CUDA; for {use_device!r} use opscope.profile")
        use_cuda = use_cuda or use_device is not None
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
        if self.__unread is not None:
            self.function_events = self.__unread.events
        return self.__events

    @function_events.setter
    def function_events(self, events: Any) -> None:
        self.__events, self.__unread = events, None

    _function_events = function_events  # what torch's own methods read

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"experimental_config": None}  # torch 2.4 cannot unpickle its own

    def __core_config(self) -> opscope.ProfilerConfig:
        """From `config()`, which a subclass may override. torch's own class of config hides its values."""
        config = self.config()
        given = OPTIONS_OF.get(config, ())[:5]
        own = (self.profiler_kind, self.record_shapes, self.profile_memory, self.with_stack, self.with_flops)
        kind, record_shapes, profile_memory, with_stack, with_flops = given if len(given) == 5 else own
        with_events = kind == torch_internals.ProfilerState.KINETO_GPU_FALLBACK
        return opscope.ProfilerConfig(
            activities=frozenset([*self.kineto_activities, *(["cuda"] if with_events else [])]),
            state=opscope.ProfilerState.CUDA_EVENTS if with_events else opscope.ProfilerState.TRACE,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            experimental_config=self.experimental_config,
        )

    def __new_session(self) -> "Session":
        # Not at the top: this module loads during `import torch`, which the core itself may have begun.
        from opscope.session import Session

        return Session(self.__core_config())

    def _begin(self) -> None:
        self._prepare_trace()
        self._start_trace()

    def _prepare_trace(self) -> None:
        self.__session = self.__new_session()
        self.entered = True

    def _start_trace(self) -> None:
        self.entered = True
        self.__session = self.__session or self.__new_session()
        self.__session.start()

    _prepare_kineto_trace = _prepare_trace
    _start_kineto_trace = _start_trace

    def toggle_collection_dynamic(self, enabled: bool, activities: Iterable[Any]) -> None:
        if self.__session is not None:
            self.__session.pause(not enabled, as_activities(activities))

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> bool | None:
        if not self.enabled:
            return None
        if self.__session is None:
            raise RuntimeError("Can't disable Kineto profiler when it's not running")  # old code matches this
        self.__session.check_thread()
        session, self.__session = self.__session, None
        trace = session.stop()
        self.__unread = OldView(trace)
        self.kineto_results = ProfilerResult(self.__unread)
        if is_customized(type(self), "_parse_kineto_results"):
            self._keep(self._parse_kineto_results(self.kineto_results))
        session.report(trace)
        return False

    def _parse_kineto_results(self, result: Any) -> list[FunctionEvent]:
        return _parse_kineto_results(result)

    def export_chrome_trace(self, path: StrPath) -> None:
        if self.kineto_results is None:
            self._finished_events().export_chrome_trace(path)
        else:
            self.kineto_results.save(path)

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList:
        """From the columns, unless the caller has had the events, or has changed how they are summed."""
        if self.__unread is not None and not _is_summing_customized(type(self)):
            return self.__unread.key_averages(group_by_input_shape, group_by_stack_n, group_by_overload_name)
        newer = {"group_by_overload_name": True} if group_by_overload_name else {}
        return self._finished_events().key_averages(group_by_input_shape, group_by_stack_n, **newer)

    def _summable(self) -> EventList:
        if self.__unread is not None and not _is_summing_customized(type(self)):
            return self.__unread.key_averages(False, 0, False)
        return self._finished_events()


def _is_summing_customized(profile_class: Any) -> bool:
    methods = ((EventList, "key_averages"), (_Row, "add"), (FunctionEvent, "__init__"))
    has_own_events = profile_class.function_events is not profile.function_events
    return has_own_events or any(is_customized(*method) for method in methods)


def _parse_kineto_results(result: Any) -> list[FunctionEvent]:
    """Events with no tree yet, from our result or from what `_disable_profiler()` returns."""
    if isinstance(result, ProfilerResult):
        trace = result.view.exact
    else:
        from opscope.activity_profilers.kineto_reader import KinetoReader  # late, as Session is

        everything = opscope.ProfilerConfig(
            activities=frozenset(["cpu", "cuda"]), with_flops=True, profile_memory=True, with_stack=True
        )
        reader = KinetoReader(everything, times_with_events=True)
        trace = reader.read(result, time.time_ns()).with_info(device="cuda")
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


def removed_name(name: str) -> Any:
    """What a name that torch has dropped from this module stands for."""
    return _OWN.get(name) or forwarding.resolve(forwarding.in_shim(str(_REMOVED[name].torch)))


if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
else:
    _rest = forwarding.rest_of(moves.PROFILER, _torch_module)
    __getattr__ = forwarding.forwarder(__name__, _REMOVED, removed_name, _rest)

__all__ = ["MEMORY_EVENT_NAME", "EventList", "FunctionEvent", "MemRecordsAcc", "ProfilerConfig"]
__all__ += ["emit_itt", "emit_nvtx", "profile", "record_function", "torch"]
__all__ += [name for name in (*torch_internals.BINDINGS, *_REMOVED) if not name.startswith("_")]
__all__ += [
    name for name in (*_torch_module.__all__, *borrowed.star_exports(moves.PROFILER)) if name not in __all__
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_REMOVED, *__all__})
