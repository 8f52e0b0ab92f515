"""The private names of torch that recording uses.

The private names of torch.compile are in uncompiled.py, activity_profilers/common/compilations.py and guards/.
Those of DataLoaders are in activity_profilers/lines/loaders.py.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import starmap
from operator import methodcaller
from pathlib import Path
from types import CodeType
from typing import Any

import torch
import torch.autograd.profiler as _autograd_profiler
from packaging.version import Version
from torch._C import _autograd, _profiler

from opscope.config import ProfilerActivity, ProfilerConfig, ProfilerState
from opscope.errors import ProfilerError
from opscope.trace.context import Group
from opscope.utils.wrapping import wrap

thread_is_profiled: Callable[[], bool] = _autograd._profiler_enabled
begin_label: Callable[..., Any] = _autograd._record_function_with_args_enter
end_label: Callable[[Any], None] = _autograd._record_function_with_args_exit
flag_values = vars(_autograd_profiler)
ENABLED_FLAG = "_is_profiler_enabled"
"""The key in `flag_values` that tells torch's Python code, and our labels, that a profiler is running."""
EventType = _profiler._EventType
MODULE_CALL_CODE: CodeType = torch.nn.Module.__call__.__code__
OPTIMIZER_STEP_CODE: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide our reads of tensors from tensor subclasses and torch function modes."""
    with torch._C.DisableTorchFunction():
        yield


def tensor_facts(tensor: Any, pins: dict[int, Any]) -> tuple[int, int, int] | None:
    """Return the address of a tensor's C++ object, the address of its data, and its storage's size in bytes.

    No op is run. A weak reference is added to `pins`. It keeps no data alive, but the first address is not reused.
    """
    is_uninitialized = isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin)
    if not isinstance(tensor, torch.Tensor) or is_uninitialized:
        return None
    if tensor._cdata not in pins:
        pins[tensor._cdata] = torch._C._WeakTensorRef(tensor)
    address = tensor._cdata
    tensor = getattr(tensor, "_local_tensor", tensor)  # a DTensor's shard
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    if not is_plain or tensor.layout != torch.strided or not torch._C._has_storage(tensor):
        return address, 0, 0
    storage = tensor.untyped_storage()
    return address, storage.data_ptr(), storage.nbytes()


def named_children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """Return the submodules without running the module's code. A torch.fx graph does not own its submodules."""
    held = None if isinstance(module, torch.fx.GraphModule) else vars(module).get("_modules")
    named = list(held.items()) if isinstance(held, dict) else []
    return {name: child for name, child in named if child is not None}


def is_any_profiler_announced() -> bool:
    """Unlike `thread_is_profiled`, this also knows of a profiler on another thread."""
    return bool(flag_values.get(ENABLED_FLAG))


def before_torchs_profiler(call: Callable[..., None]) -> list[Callable[[], None]]:
    """Make torch's profiler call `call` before it prepares or starts. The results undo this."""
    starts = vars(_autograd_profiler).keys() & {"_prepare_profiler", "_run_on_profiler_start"}
    return [wrap(_autograd_profiler, name, call) for name in starts]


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
    """Return whether the device can be used. A forked child cannot use a device that its parent has used."""
    module = device_module(device)
    if module is None or not module.is_available():
        return False
    return not getattr(module, "_is_in_bad_fork", bool)()


def synchronize(device: ProfilerActivity) -> None:
    """Wait for each device that the process has used. A wait for another one would create a context on it."""
    module = device_module(device)
    if device is not ProfilerActivity.CUDA:
        module.synchronize()
    elif module.is_initialized():
        used = filter(torch._C._cuda_hasPrimaryContext, range(module.device_count()))
        for index in used:
            module.synchronize(index)


def is_capturing() -> bool:
    """Return whether this thread is capturing a CUDA graph. A wait for the device would then end the program."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def device_buffers_filled() -> bool:
    return bool(getattr(_autograd, "_is_kineto_stopped", bool)())


_CUPTI_CONCURRENT_KERNEL = 10


class _SymbolInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_char_p) for name in ("library", "library_base", "symbol", "symbol_address")]


@cache
def _cupti() -> ctypes.CDLL | None:
    """Return the copy of CUPTI that Kineto calls. A process may hold several, so search as the linker does."""
    libtorch = Path(torch.__file__).parent / "lib/libtorch_cpu.so"
    if not libtorch.exists():
        return None
    for library in (None, str(libtorch)):  # None is the global scope
        function = getattr(ctypes.CDLL(library), "cuptiActivityRegisterCallbacks", None)
        symbol = _SymbolInfo()
        if function is not None and ctypes.CDLL(str(libtorch)).dladdr(function, ctypes.byref(symbol)):
            return ctypes.CDLL(os.fsdecode(symbol.library))
    return None


def cupti_refusal() -> int:
    """Ask CUPTI once more for the kernels that Kineto has asked for, and return its error code or 0."""
    enable = getattr(_cupti(), "cuptiActivityEnable", None)
    return 0 if enable is None else int(enable(_CUPTI_CONCURRENT_KERNEL))


def cupti_off_switch() -> int:
    """Return the address of the function that makes CUPTI stop recording one kind of activity, or 0."""
    disable = getattr(_cupti(), "cuptiActivityDisable", 0)
    return ctypes.cast(disable, ctypes.c_void_p).value or 0


def take_dropped_record_count() -> int:
    """Return and reset CUPTI's count. Call this only after the buffers filled: an unstarted CUPTI crashes."""
    count = ctypes.c_size_t(0)
    counter = getattr(_cupti(), "cuptiActivityGetNumDroppedRecords", None)
    return count.value if counter is not None and counter(None, 0, ctypes.byref(count)) == 0 else 0


def protect_cuda_graphs() -> None:
    """Keep CUPTI loaded, as torch.profiler does. Before CUDA 12.6, its teardown crashes with CUDA graphs."""
    if torch.version.cuda is None or Version(torch.version.cuda) >= Version("12.6"):
        return
    inductor = sys.modules.get("torch._inductor.config")
    uses_graphs = os.environ.get("TORCHINDUCTOR_CUDAGRAPHS") == "1"
    if inductor is not None:
        uses_graphs = inductor.triton.cudagraphs
    if uses_graphs:
        os.environ.update(DISABLE_CUPTI_LAZY_REINIT="1", TEARDOWN_CUPTI="0")


def overhead_names(torchs_profile: Any) -> set[str]:
    """Return the names of the tracer's own events in a finished torch.profiler, where they look like ops."""
    events = torchs_profile.profiler.kineto_results.events()
    return {event.name() for event in events if event.device_index() < 0 and not event.correlation_id()}


def process_groups() -> Any:
    """Return the `distributedInfo` of torch's traces, with NumPy integers converted to plain ones."""
    return json.loads(json.dumps(torch.profiler.profile._get_distributed_info(None), default=int))


def group_counts() -> dict[str, Group]:
    """Return each process group of this rank by name, with its number of operations so far."""
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return {}
    groups = {}
    for group, ranks in list(torch.distributed.distributed_c10d._world.pg_group_ranks.items()):
        with suppress(RuntimeError, AttributeError):  # not every backend counts its operations
            groups[group.group_name] = Group(tuple(map(int, ranks)), group._get_sequence_number_for_group())
    return groups


def on_new_groups(listener: Callable[[Any, Mapping[int, int]], None]) -> None:
    """Call `listener` with each new process group and its ranks. Every way to make a group files its ranks."""

    class Telling(dict[Any, Any]):
        def __setitem__(self, group: Any, ranks: Any) -> None:
            super().__setitem__(group, ranks)
            if isinstance(group, torch.distributed.ProcessGroup):
                listener(group, ranks)

    if torch.distributed.is_available():
        names = vars(torch.distributed.distributed_c10d)
        names["_pg_group_ranks"] = Telling(names["_pg_group_ranks"])


def is_first_group(group: Any) -> bool:
    """Return whether the group is that of all ranks."""
    return next(iter(torch.distributed.distributed_c10d._world.pg_group_ranks)) is group


def group_address(group: Any) -> int | None:
    """Return the address by which torch's ops know a group. The monitor defines this op."""
    with suppress(RuntimeError, AttributeError):  # A group may be written in Python.
        return int(torch.ops._opscope.group_address(group.boxed()))
    return None


def can_trace(device: ProfilerActivity) -> bool:
    return any(device == supported for supported in _autograd._supported_activities())


def _takes_option(name: str) -> bool:
    return name in _profiler._ExperimentalConfig.__init__.__doc__


_NATIVE_OPTIONS = ("verbose", "profile_all_threads", "trace_only", "enable_cuda_sync_events")
_DETAILS_OPTION = "expose_kineto_event_metadata"
_PREPARED, _ENABLED, _DISABLED = range(1, 4)  # how many of its three steps the collector has done


@cache
def _positions_in_state() -> dict[str, int]:
    """Find our options in the state of an `_ExperimentalConfig`, a tuple whose order depends on the version."""
    defaults = _profiler._ExperimentalConfig().__getstate__()
    positions = {}
    for name in filter(_takes_option, (*_NATIVE_OPTIONS, _DETAILS_OPTION)):
        state = _profiler._ExperimentalConfig(**{name: True}).__getstate__()
        for position, value in enumerate(state):
            if value != defaults[position]:
                positions[name] = position
    return positions


def is_option_set(experimental_config: Any, name: str) -> bool:
    position = _positions_in_state().get(name)
    if experimental_config is None or position is None:
        return False
    return bool(experimental_config.__getstate__()[position])


def asks_for_torch_collector(experimental_config: Any) -> bool:
    """Return whether an option is set that the native recorder does not support."""
    if experimental_config is None:
        return False
    defaults = _profiler._ExperimentalConfig().__getstate__()
    state = experimental_config.__getstate__()
    changed = {position for position, value in enumerate(state) if value != defaults[position]}
    return not changed.issubset(_positions_in_state().get(name) for name in _NATIVE_OPTIONS)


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
        wants_events = config.state is ProfilerState.CUDA_EVENTS
        if device is ProfilerActivity.CUDA and (wants_events or not can_trace(device)):
            state = _profiler.ProfilerState.KINETO_GPU_FALLBACK
            activities = [ProfilerActivity.CPU]
        self._steps_done: list[object] = []
        self._is_paused = False
        self.times_with_events = state != _profiler.ProfilerState.KINETO
        self._activities = {getattr(_profiler.ProfilerActivity, activity.name) for activity in activities}
        options = (config.record_shapes, config.profile_memory, config.with_stack, config.with_flops, False)
        trace_id = []
        if device is not None and "trace_id" in _profiler.ProfilerConfig.__init__.__doc__:
            # torch pastes the trace id into Kineto's settings. There is no other way to add a setting.
            trace_id.append(f"opscope\nACTIVITIES_MAX_GPU_BUFFER_SIZE_MB={config.device_buffer_mb}")
        self._config = _profiler.ProfilerConfig(state, *options, self._experimental(config), *trace_id)

    @staticmethod
    def _experimental(config: ProfilerConfig) -> Any:
        if config.all_threads and not _takes_option("profile_all_threads"):
            raise ProfilerError(f"all_threads needs the native recorder on torch {torch.__version__}.")
        given = config.experimental_config
        options = {
            "profile_all_threads": config.all_threads,
            "enable_cuda_sync_events": is_option_set(given, "enable_cuda_sync_events"),
            _DETAILS_OPTION: config.device is not None or is_option_set(given, _DETAILS_OPTION),
        }
        if asks_for_torch_collector(given):
            # With trace_only, torch would return no events.
            return _with_options(given, **options, trace_only=False)
        chosen = (name for name, is_set in options.items() if is_set and _takes_option(name))
        return _profiler._ExperimentalConfig(**dict.fromkeys(chosen, True))

    @property
    def is_warm(self) -> bool:
        return len(self._steps_done) == _PREPARED

    def _advance_to(self, steps: int) -> None:
        """Run and count the steps without any bytecode in between, so an interrupt cannot spoil the count."""
        prepare = partial(_autograd._prepare_profiler, self._config, self._activities)
        enable = partial(_autograd._enable_profiler, self._config, self._activities)
        remaining = [prepare, enable, _autograd._disable_profiler][len(self._steps_done) : steps]
        self._steps_done.extend(map(methodcaller("__call__"), remaining))

    def warm_up(self) -> None:
        self._advance_to(_PREPARED)

    def cool_down(self) -> None:
        """Release a prepared trace, which would spoil the next one. Kineto needs a start and a stop for that."""
        if self.is_warm:
            self._advance_to(_DISABLED)
        if len(self._steps_done) == _DISABLED:
            self._steps_done.clear()

    def prepare_and_start(self) -> None:
        self._advance_to(_ENABLED)

    def stop_into(self, results: list[Any]) -> None:
        """Stop, and append the result if there is one. A pending Ctrl-C would lose a returned value."""
        if not results:
            try:
                results.extend(starmap(_autograd._disable_profiler, [()]))
            except RuntimeError as error:
                if "not running" not in str(error):
                    raise

    def pause(self, paused: bool, activities: frozenset[Any]) -> None:
        if not hasattr(_autograd, "_toggle_collection_dynamic"):
            raise ProfilerError(f"Pausing needs the native recorder on torch {torch.__version__}.")
        chosen = {own for own in self._activities if any(activity == own for activity in activities)}
        _autograd._toggle_collection_dynamic(not paused, chosen)
        if ProfilerActivity.CPU in activities:
            self._is_paused = paused

    def leave_to_parent(self) -> None:
        """Stop recording in a forked child. Pausing is preferred, because torch's profiler then still works."""
        if hasattr(_autograd, "_toggle_collection_dynamic") and thread_is_profiled():
            if not self._is_paused:
                self.pause(True, frozenset([ProfilerActivity.CPU]))
        else:
            _autograd._enable_record_function(False)
        sys.setprofile(None)

    @staticmethod
    def resume_thread() -> None:
        _autograd._enable_record_function(True)
