"""Every private name of torch's that the core's recording uses. Dynamo's are in guards/dynamo.py."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
ENABLED_FLAG = "_is_profiler_enabled"
"""What torch's Python code, and our labels, look at in `flags`."""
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


def set_eval_frame() -> Callable[[Any], Any]:
    """The switch that keeps Dynamo from compiling Python code which runs inside a compiled function."""
    switch: Callable[[Any], Any] = torch._C._dynamo.eval_frame.set_eval_frame
    return switch


def asks_for_torch_collector(experimental_config: Any) -> bool:
    """Whether the options go beyond `verbose=True`, which only makes torch keep stacks."""
    if experimental_config is None:
        return False
    harmless = (_profiler._ExperimentalConfig(verbose=verbose) for verbose in (False, True))
    return all(experimental_config.__getstate__() != config.__getstate__() for config in harmless)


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
        if config.experimental_config is not None and asks_for_torch_collector(config.experimental_config):
            if config.all_threads:
                raise ValueError(
                    "with experimental_config, set its profile_all_threads instead of all_threads"
                )
            return config.experimental_config
        if not config.all_threads:
            return _profiler._ExperimentalConfig()
        if "profile_all_threads" not in _profiler._ExperimentalConfig.__init__.__doc__:
            raise ProfilerError(
                f"all_threads needs the native profiler: torch {torch.__version__} cannot do it"
            )
        return _profiler._ExperimentalConfig(profile_all_threads=True)

    def prepare(self) -> None:
        _autograd._prepare_profiler(self._config, self._activities)

    def start(self) -> None:
        _autograd._enable_profiler(self._config, self._activities)

    def stop(self) -> Any:
        return _autograd._disable_profiler()

    def pause(self, paused: bool, activities: frozenset[Any]) -> None:
        if not hasattr(_autograd, "_toggle_collection_dynamic"):
            raise ProfilerError(f"pausing needs the native profiler: torch {torch.__version__} cannot do it")
        chosen = {own for own in self._activities if any(activity == own for activity in activities)}
        _autograd._toggle_collection_dynamic(not paused, chosen)

    @staticmethod
    def silence_thread() -> None:
        _autograd._enable_record_function(False)
        sys.setprofile(None)
