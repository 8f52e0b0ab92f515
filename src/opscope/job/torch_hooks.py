"""The hooks in torch that tell `opscope run` about steps, compilations, devices and other profilers.

They use torch's private names. Each hook asks for the controller every time, because a fork replaces it.
"""

import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data._utils import fetch

from opscope import torch_internals
from opscope.config import DEVICES, ProfilerActivity
from opscope.job.settings import Settings
from opscope.job.shared_step import step_of
from opscope.recording.labels import Label
from opscope.startup.after_import import after_import
from opscope.trace.records import COMPILE_LABEL
from opscope.uncompiled import never_compile, outside_dynamo

if TYPE_CHECKING:
    from opscope.job.controller import Controller

Current = Callable[[], "Controller | None"]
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
    def tell(method: str, *arguments: object) -> None:
        if (controller := current()) is not None:
            getattr(controller, method)(*arguments)

    end_step = outside_dynamo(functools.partial(tell, "on_step"))
    if settings.step_on:
        _on_label_end(settings.step_on, end_step)
    elif settings.counts_steps:
        _on_optimizer_step(end_step)
    if settings.children and settings.counts_steps:
        _follow_parents_steps(settings.output, current)
    if not settings.internals:
        after_import("torch._dynamo", lambda: _leave_out_compiling(current))
    if torch.distributed.is_available():
        _wrap(torch.distributed, "destroy_process_group", before=lambda: tell("note_rank"))
    _make_way_for_torchs_profiler(current)

    def on_cuda_start() -> None:
        _cuda_started_in.append(os.getpid())
        tell("restart")

    torch.cuda._lazy_call(on_cuda_start)


def _wrap(owner: Any, name: str, before: Callable[[], object]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        before()
        return original(*arguments, **keywords)

    setattr(owner, name, wrapped)


def _on_optimizer_step(end_step: Callable[[], None]) -> None:
    """Call `end_step` after each optimizer step. A post-hook would run too early, inside the step's label."""
    with_label = torch.optim.Optimizer.profile_hook_step

    def profile_hook_step(method: Callable[..., Any]) -> Callable[..., Any]:
        labelled = with_label(method)

        @functools.wraps(labelled)
        def step(*arguments: Any, **keywords: Any) -> Any:
            if torch.compiler.is_compiling() or getattr(_this_thread, "is_stepping", False):
                return labelled(*arguments, **keywords)
            _this_thread.is_stepping = True  # An optimizer that wraps others takes only one step.
            try:
                result = labelled(*arguments, **keywords)
            finally:
                _this_thread.is_stepping = False
            end_step()
            return result

        return never_compile(step)

    torch.optim.Optimizer.profile_hook_step = staticmethod(profile_hook_step)


def _on_label_end(wanted: str, end_step: Callable[[], None]) -> None:
    """Call `end_step` whenever a label named `wanted` ends. A final `*` in the name matches any text."""

    def watched(leave: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(leave)
        def __exit__(self: Any, *exception: Any) -> Any:
            result = leave(self, *exception)
            if self.name == wanted or (wanted.endswith("*") and self.name.startswith(wanted[:-1])):  # noqa: SIM102
                if not torch.compiler.is_compiling():
                    end_step()
            return result

        return never_compile(__exit__)

    for label in (torch.autograd.profiler.record_function, Label):
        label.__exit__ = watched(label.__exit__)  # type: ignore[method-assign]


def _follow_parents_steps(folder: str, current: Current) -> None:
    def before_fetch() -> None:
        controller, parent = current(), multiprocessing.parent_process()
        if controller is None or parent is None or not is_data_worker():
            return
        if (step := step_of(folder, parent.pid or 0)) > controller.step:
            controller.on_step(step)

    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        _wrap(fetcher, "fetch", before_fetch)


def _leave_out_compiling(current: Current) -> None:
    """Record each compilation as one label, without the thousands of ops that it runs on fake tensors."""

    def begin() -> None:
        controller = current()
        if controller is not None and controller.is_recording:
            _this_thread.compilation = Label(COMPILE_LABEL, None).__enter__()
            torch._C._autograd._enable_record_function(False)

    def end() -> None:
        if label := vars(_this_thread).pop("compilation", None):
            torch._C._autograd._enable_record_function(True)
            label.__exit__(None, None, None)

    # `torch._dynamo.reset()` would remove registered callbacks, so wrap the methods that run them.
    handler = sys.modules["torch._dynamo.callback"].callback_handler
    _wrap(handler, "run_start_callbacks", begin)
    _wrap(handler, "run_end_callbacks", end)


def _make_way_for_torchs_profiler(current: Current) -> None:
    def arrive() -> None:
        if (controller := current()) is not None:
            controller.has_guest = True
            controller.give_way()

    def leaving(disable: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(disable)
        def leave(*arguments: Any) -> Any:
            controller = current()
            if controller is None:
                return disable(*arguments)
            if not controller.has_guest and controller.is_recording:
                return None  # A framework is cleaning up, and has mistaken our recording for its own.
            try:
                return disable(*arguments)
            finally:
                controller.has_guest = False
                controller.come_back()

        return leave

    modules = [torch.autograd, torch.autograd.profiler, getattr(torch.autograd, "profiler_legacy", None)]
    for module in filter(None, modules):
        names = vars(module).keys()
        for name in names & {"_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"}:
            _wrap(module, name, arrive)
        for name in names & {"_disable_profiler", "_disable_profiler_legacy"}:
            setattr(module, name, leaving(getattr(module, name)))
    # torch sets its "profiler is running" flag before it starts. If we stopped later, we would clear the flag.
    _wrap(torch.autograd.profiler, "_run_on_profiler_start", arrive)
    _stay_announced(current)


def _stay_announced(current: Current) -> None:
    """Set the "profiler is running" flag again after torch's profiler clears it, if we are recording."""
    announce = torch.autograd.profiler._run_on_profiler_stop

    def _run_on_profiler_stop() -> None:
        announce()
        if (controller := current()) is not None and controller.is_recording:
            torch_internals.announce_profiler(True)

    torch.autograd.profiler._run_on_profiler_stop = _run_on_profiler_stop
