"""Importing this, before torch, gives the process two simulated GPUs."""

import ctypes
import sys
import time
from contextlib import contextmanager
from ctypes import c_int64
from pathlib import Path
from types import SimpleNamespace

from simulated_gpu import build

DEVICES, DEFAULT_STREAM = 2, 7

assert "torch" not in sys.modules, "torch has already found the real CUPTI"
_flags = ["-std=c++17", "-isystem", str(build.cupti_headers()), "-isystem", str(build.HERE / "include")]
cupti = ctypes.CDLL(build.library("cupti.cpp", _flags), ctypes.RTLD_GLOBAL)
cupti.gpu_is_traced.restype = cupti.gpu_has_timed_out.restype = ctypes.c_bool

import torch  # noqa: E402

from opscope.activity_profilers.native.build import torch_compile_flags, torch_link_flags  # noqa: E402

_backend = ctypes.CDLL(build.library("backend.cpp", torch_compile_flags() + torch_link_flags()))
contexts = {0}
"""The devices that have a context. A wait for a device makes one."""
state = SimpleNamespace(is_hung=False, captured=None)


def launch(kernel, nanoseconds=1000):
    cupti.gpu_launch(kernel.encode(), c_int64(nanoseconds))


def launch_by_driver(kernel, nanoseconds=1000):
    cupti.gpu_launch_by_driver(kernel.encode(), c_int64(nanoseconds))


def replay_graph(kernel, kernels, nanoseconds=1000):
    cupti.gpu_replay_graph(kernel.encode(), c_int64(nanoseconds), kernels)


def copy(nbytes, to_device=True):
    cupti.gpu_copy(c_int64(nbytes), to_device)


def all_reduce(elements, nanoseconds=5000):
    _backend.backend_all_reduce(c_int64(elements), c_int64(nanoseconds))


def on_worker(work):
    _backend.backend_run_on_worker(ctypes.CFUNCTYPE(None)(work))


@contextmanager
def _switched_on(switch):
    switch(True)
    try:
        yield
    finally:
        switch(False)


def running_ops():
    """Ops launch kernels."""
    return _switched_on(_backend.backend_launch_from_ops)


def allocating():
    """New tensors are reported as the current device's memory."""
    return _switched_on(_backend.backend_allocate_on_device)


@contextmanager
def using(device=0, stream=DEFAULT_STREAM):
    index = torch.device(device).index if isinstance(device, str) else device
    contexts.add(index)
    cupti.gpu_select(index, stream)
    try:
        yield
    finally:
        cupti.gpu_select(0, DEFAULT_STREAM)


@contextmanager
def delays(call_ns, launch_ns):
    """How long each runtime call takes, and how long a stream waits before each piece of work."""
    cupti.gpu_set_delays(c_int64(call_ns), c_int64(launch_ns))
    try:
        yield
    finally:
        cupti.gpu_set_delays(c_int64(0), c_int64(0))


def with_a_drivers_delay():
    """Each runtime call takes 5 us. Without that, a fast host keeps the device busy even with tiny kernels."""
    return delays(call_ns=5000, launch_ns=0)


def reset():
    for device in range(DEVICES):
        cupti.gpu_synchronize_device(device)
    contexts.intersection_update({0})
    contexts.add(0)


def falling_behind():
    """CUPTI keeps its full buffers until a flush, so that Kineto's limit is reached."""
    return _switched_on(cupti.gpu_fall_behind)


def refusing():
    """Another tool has CUPTI."""
    return _switched_on(cupti.gpu_refuse)


def _synchronize(device=None):
    if state.captured is not None:
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    device = cupti.gpu_current_device() if device is None else device
    contexts.add(device)
    while state.is_hung:
        time.sleep(0.05)
    cupti.gpu_synchronize_device(device)


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`."""

    def capture_begin(self):
        state.captured = self
        self._number = cupti.gpu_capture(True)

    def capture_end(self):
        cupti.gpu_capture(False)
        state.captured = None

    def replay(self):
        cupti.gpu_replay_captured(self._number)


def _moving_to_cpu(method):
    def to(self, device=None, *arguments, **keywords):
        if str(device).startswith("cuda"):
            device, keywords = "cpu", keywords | ({"copy": True} if torch.is_tensor(self) else {})
        return method(self, *([] if device is None else [device]), *arguments, **keywords)

    return to


def _show_to_torch():
    # The first start of Kineto settles whether it looks for devices, and torch's C++ sees none.
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so")).libkineto_init(False, True)
    activities = {torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA}
    for module in (torch._C._autograd, torch.autograd, torch.autograd.profiler):
        module._supported_activities = lambda: set(activities)
    torch._C._cuda_hasPrimaryContext = contexts.__contains__
    properties = SimpleNamespace(
        name="Simulated GPU", total_memory=2**34, multi_processor_count=100, major=8, minor=0
    )
    vars(torch.cuda).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        is_current_stream_capturing=lambda: state.captured is not None,
        CUDAGraph=Graph,
        device_count=lambda: DEVICES,
        current_device=lambda: cupti.gpu_current_device(),
        device=using,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: None,
        synchronize=_synchronize,
        get_device_properties=lambda device=None: properties,
        get_device_name=lambda device=None: properties.name,
    )
    torch.Tensor.to = _moving_to_cpu(torch.Tensor.to)
    torch.nn.Module.to = _moving_to_cpu(torch.nn.Module.to)
    _backend.backend_install()


_show_to_torch()
