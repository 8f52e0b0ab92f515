"""Every private name of torch's that the core's recording uses. Dynamo's are in uncompiled.py and guards/."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import starmap
from operator import methodcaller
from types import CodeType
from typing import Any

import torch
import torch.autograd.profiler as _autograd_profiler
from torch._C import _autograd, _profiler

from opscope.config import ProfilerActivity, ProfilerConfig, ProfilerState
from opscope.errors import ProfilerError

thread_is_profiled: Callable[[], bool] = _autograd._profiler_enabled
begin_label: Callable[..., Any] = _autograd._record_function_with_args_enter
end_label: Callable[[Any], None] = _autograd._record_function_with_args_exit
flags = _autograd_profiler
flag_values = vars(_autograd_profiler)
ENABLED_FLAG = "_is_profiler_enabled"
"""What torch's Python code, and our labels, look at in `flag_values`."""
EventType = _profiler._EventType
MODULE_CALL_CODE: CodeType = torch.nn.Module.__call__.__code__
OPTIMIZER_STEP_CODE: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


@contextmanager
def unobserved() -> Iterator[None]:
    """Keep our look at a tensor from tensor subclasses and function modes."""
    with torch._C.DisableTorchFunction():
        yield


def tensor_facts(tensor: Any, pins: dict[int, Any]) -> tuple[int, int, int] | None:
    """The addresses of a tensor's C++ object and of its data, and its storage's size. No op is run.

    `pins` gets a weak reference that keeps no data alive, but keeps the first address from being reused.
    """
    if not isinstance(tensor, torch.Tensor) or isinstance(
        tensor, torch.nn.parameter.UninitializedTensorMixin
    ):
        return None
    if tensor._cdata not in pins:
        pins[tensor._cdata] = torch._C._WeakTensorRef(tensor)
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if not is_plain or tensor.layout != torch.strided or not torch._C._has_storage(tensor):
        return tensor._cdata, 0, 0
    storage = tensor.untyped_storage()
    return tensor._cdata, storage.data_ptr(), storage.nbytes()


def announce_profiler(running: bool) -> None:
    _autograd_profiler._set_is_profiler_enabled(running)


def end_label_with_future(label: Any, future: Any) -> Any:
    return torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(label, future)


def uses_cxx11_abi() -> bool:
    return bool(torch._C._GLIBCXX_USE_CXX11_ABI)


def device_name(device: ProfilerActivity) -> str:
    if device is ProfilerActivity.PrivateUse1:
        return str(torch._C._get_privateuse1_backend_name())
    return str(device.value)


def device_module(device: ProfilerActivity) -> Any:
    return getattr(torch, device_name(device), None)


def is_present(device: ProfilerActivity) -> bool:
    module = device_module(device)
    return module is not None and bool(module.is_available())


def can_trace(device: ProfilerActivity) -> bool:
    return any(device == supported for supported in _autograd._supported_activities())


def _takes_option(name: str) -> bool:
    return name in _profiler._ExperimentalConfig.__init__.__doc__


@cache
def _positions_in_state() -> dict[str, int]:
    """An `_ExperimentalConfig` shows its options only as an unnamed tuple, which differs between versions."""
    plain, positions = _profiler._ExperimentalConfig().__getstate__(), {}
    for name in filter(_takes_option, ("verbose", "profile_all_threads", "trace_only")):
        state = _profiler._ExperimentalConfig(**{name: True}).__getstate__()
        for at, value in enumerate(state):
            if value != plain[at]:
                positions[name] = at
    return positions


def is_option_set(experimental_config: Any, name: str) -> bool:
    at = _positions_in_state().get(name)
    return experimental_config is not None and at is not None and bool(experimental_config.__getstate__()[at])


def asks_for_torch_collector(experimental_config: Any) -> bool:
    """Whether the options go beyond keeping stacks, recording all threads, and making no objects for events."""
    if experimental_config is None:
        return False
    plain, ours = _profiler._ExperimentalConfig().__getstate__(), _positions_in_state().values()
    return any(
        value != plain[at] for at, value in enumerate(experimental_config.__getstate__()) if at not in ours
    )


def _with_options(experimental_config: Any, **options: bool) -> Any:
    state = list(experimental_config.__getstate__())
    for name, value in options.items():
        if name in _positions_in_state():
            state[_positions_in_state()[name]] = value
    if tuple(state) == experimental_config.__getstate__():
        return experimental_config
    changed = _profiler._ExperimentalConfig.__new__(_profiler._ExperimentalConfig)
    changed.__setstate__(tuple(state))
    return changed


class Collector:
    """torch's own collector, without the Python post-processing."""

    def __init__(self, config: ProfilerConfig) -> None:
        device = config.device
        state = _profiler.ProfilerState.KINETO
        activities = [activity for activity in config.activities if isinstance(activity, ProfilerActivity)]
        if device is ProfilerActivity.CUDA and (
            config.state is ProfilerState.CUDA_EVENTS or not can_trace(device)
        ):
            state, activities = _profiler.ProfilerState.KINETO_GPU_FALLBACK, [ProfilerActivity.CPU]
        self.times_with_events = state != _profiler.ProfilerState.KINETO
        self._activities = {getattr(_profiler.ProfilerActivity, activity.name) for activity in activities}
        options = (config.record_shapes, config.profile_memory, config.with_stack, config.with_flops, False)
        self._config = _profiler.ProfilerConfig(state, *options, self._experimental(config))

    @staticmethod
    def _experimental(config: ProfilerConfig) -> Any:
        if config.all_threads and not _takes_option("profile_all_threads"):
            raise ProfilerError(
                f"all_threads needs the native profiler: torch {torch.__version__} cannot do it"
            )
        if asks_for_torch_collector(config.experimental_config):
            # With trace_only, torch would hand over no events.
            return _with_options(
                config.experimental_config, profile_all_threads=config.all_threads, trace_only=False
            )
        if config.all_threads:
            return _profiler._ExperimentalConfig(profile_all_threads=True)
        return _profiler._ExperimentalConfig()

    def prepare(self) -> None:
        _autograd._prepare_profiler(self._config, self._activities)

    def start(self) -> None:
        _autograd._enable_profiler(self._config, self._activities)

    def stop(self) -> Any:
        return _autograd._disable_profiler()

    def prepare_and_start(self) -> None:
        """With no bytecode in between: a trace that is prepared and never started spoils the next one."""
        arguments = (self._config, self._activities)
        steps = (_autograd._prepare_profiler, _autograd._enable_profiler)
        list(map(methodcaller("__call__", *arguments), steps))

    def stop_into(self, results: list[Any]) -> None:
        """A pending Ctrl-C would take a returned result with it. Nothing is added if the collector is gone."""
        if not results:
            try:
                results.extend(starmap(_autograd._disable_profiler, [()]))
            except RuntimeError as error:
                if "not running" not in str(error):
                    raise

    def pause(self, paused: bool, activities: frozenset[Any]) -> None:
        if not hasattr(_autograd, "_toggle_collection_dynamic"):
            raise ProfilerError(f"pausing needs the native profiler: torch {torch.__version__} cannot do it")
        chosen = {own for own in self._activities if any(activity == own for activity in activities)}
        _autograd._toggle_collection_dynamic(not paused, chosen)

    @staticmethod
    def silence_thread() -> None:
        _autograd._enable_record_function(False)
        sys.setprofile(None)

    @staticmethod
    def resume_thread() -> None:
        _autograd._enable_record_function(True)
