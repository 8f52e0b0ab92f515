"""The hooks in torch that tell `opscope run` about compilations, devices and other profilers.

They use torch's private names. Each hook asks for the listener every time, because a fork replaces it.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch

from opscope import torch_internals
from opscope.activity_profilers.common import compilations
from opscope.config import DEVICES, ProfilerActivity
from opscope.job.settings import Settings
from opscope.recording.labels import Label
from opscope.recording.slot import Host
from opscope.startup.after_import import after_import
from opscope.trace.records import COMPILE_LABEL
from opscope.utils.wrapping import wrap


class Listener(Host, Protocol):
    """What the hooks need of the controller."""

    step: int
    has_guest: bool

    @property
    def is_recording(self) -> bool: ...

    def on_step(self, next_step: int, missed_ends: Sequence[int] = ()) -> None: ...

    def on_optimizer(self, number: int) -> None: ...

    def on_new_device(self) -> None: ...

    def on_graph_capture(self, has_begun: bool) -> None: ...

    def note_rank(self) -> None: ...

    def on_new_group(self, group: Any, ranks: Mapping[int, int]) -> None: ...


Current = Callable[[], Listener | None]
OPAQUE_FILES = (
    "<frozen importlib._bootstrap>",
    "torch/_dynamo/backends/common.py",
    "torch/_dynamo/backends/registry.py",
    "torch/_dynamo/convert_frame.py",
    "torch/_dynamo/trace_rules.py",
    "torch/_inductor/compile_fx.py",
)
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_cuda_started_in: list[int] = []
_this_thread = threading.local()


def activities() -> frozenset[ProfilerActivity]:
    """Return the activities to record now."""
    # Using the GPU's driver before the program does would freeze CUDA_VISIBLE_DEVICES and break forks.
    is_too_early = any(map(os.path.exists, _GPU_DRIVERS)) and os.getpid() not in _cuda_started_in
    candidates = [device for device in DEVICES if not (device is ProfilerActivity.CUDA and is_too_early)]
    present = filter(torch_internals.is_present, candidates)
    return frozenset([ProfilerActivity.CPU, *filter(torch_internals.can_trace, present)])


def rank_and_world_size() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def is_data_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None


def install(settings: Settings, current: Current) -> None:
    def telling(call: Callable[[Listener], None]) -> Callable[..., None]:
        def tell(*_: Any) -> None:
            if (listener := current()) is not None:
                call(listener)

        return tell

    def on_new_group(group: Any, ranks: Mapping[int, int]) -> None:
        if (listener := current()) is not None:
            listener.on_new_group(group, ranks)

    torch_internals.on_new_groups(on_new_group)
    after_import("torch._dynamo", compilations.keep_more_records)
    if not settings.internals:
        after_import("torch._dynamo", lambda: _leave_out_compiling(current))
    if torch.distributed.is_available():
        wrap(torch.distributed, "destroy_process_group", before=telling(lambda to: to.note_rank()))
    _make_way_for_torchs_profiler(current)
    graphs = torch.cuda.CUDAGraph
    wrap(graphs, "capture_begin", before=telling(lambda to: to.on_graph_capture(has_begun=True)))
    wrap(graphs, "capture_end", after=telling(lambda to: to.on_graph_capture(has_begun=False)))
    torch.cuda._lazy_call(lambda: _cuda_started_in.append(os.getpid()))
    torch.cuda._lazy_call(telling(lambda to: to.on_new_device()))


def _leave_out_compiling(current: Current) -> None:
    """Record each compilation as one label, without the thousands of ops that it runs on fake tensors."""

    def begin(*_: Any) -> None:
        listener = current()
        if listener is not None and listener.is_recording:
            _this_thread.compilation = Label(COMPILE_LABEL, None).__enter__()
            torch._C._autograd._enable_record_function(False)

    def end(*_: Any) -> None:
        if label := vars(_this_thread).pop("compilation", None):
            torch._C._autograd._enable_record_function(True)
            label.__exit__(None, None, None)

    # `torch._dynamo.reset()` would remove registered callbacks, so wrap the methods that run them.
    handler = sys.modules["torch._dynamo.callback"].callback_handler
    wrap(handler, "run_start_callbacks", begin)
    wrap(handler, "run_end_callbacks", end)


def _make_way_for_torchs_profiler(current: Current) -> None:
    def arrive(*_: Any) -> None:
        if (listener := current()) is not None:
            listener.has_guest = True
            listener.give_way()

    def leaving(disable: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(disable)
        def leave(*arguments: Any) -> Any:
            listener = current()
            if listener is None:
                return disable(*arguments)
            if not listener.has_guest and listener.is_recording:
                return None  # A framework is cleaning up, and has mistaken our recording for its own.
            try:
                return disable(*arguments)
            finally:
                listener.has_guest = False
                listener.come_back()

        return leave

    modules = [torch.autograd, torch.autograd.profiler, getattr(torch.autograd, "profiler_legacy", None)]
    for module in filter(None, modules):
        names = vars(module).keys()
        for name in names & {"_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"}:
            wrap(module, name, arrive)
        for name in names & {"_disable_profiler", "_disable_profiler_legacy"}:
            setattr(module, name, leaving(getattr(module, name)))
    # torch sets its "profiler is running" flag before it starts. If we stopped later, we would clear the flag.
    wrap(torch.autograd.profiler, "_run_on_profiler_start", arrive)
    _stay_announced(current)


def _stay_announced(current: Current) -> None:
    """Set the "profiler is running" flag again after torch's profiler clears it, if we are recording."""
    announce = torch.autograd.profiler._run_on_profiler_stop

    def _run_on_profiler_stop() -> None:
        announce()
        if (listener := current()) is not None and listener.is_recording:
            torch_internals.announce_profiler(True)

    torch.autograd.profiler._run_on_profiler_stop = _run_on_profiler_stop
