"""Describes the cores that the process can use, and the settings that change torch's speed."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

import torch

from opscope.trace.context import Machine
from opscope.utils.control_groups import cpu_quota

_MALLOC_VARIABLES = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_")


def _has(variables: tuple[str, ...], text: str) -> bool:
    return any(text in os.environ.get(variable, "") for variable in variables)


_SWITCHES: dict[str, Callable[[], object]] = {
    "anomaly_detection": torch.is_anomaly_enabled,
    "deterministic_algorithms": torch.are_deterministic_algorithms_enabled,
    "cudnn_benchmark": lambda: torch.backends.cudnn.benchmark,
    "tf32": lambda: torch.get_float32_matmul_precision() != "highest",
    "expandable_segments": lambda: _has(
        ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"), "expandable_segments:True"
    ),
    "tuned_malloc": lambda: not os.environ.keys().isdisjoint(_MALLOC_VARIABLES),
    "other_malloc": lambda: _has(("LD_PRELOAD",), "malloc"),
}


def _switches_on() -> Iterator[str]:
    for name, is_on in _SWITCHES.items():
        with suppress(RuntimeError):  # torch refuses to answer if a program mixes its two APIs for TF32.
            if is_on():
                yield name


def _cores() -> int:
    """Count the cores that any thread may use. OMP_PROC_BIND gives each thread only one."""
    cores: set[int] = set()
    with suppress(OSError):
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                cores |= os.sched_getaffinity(int(thread))
    return len(cores) or os.cpu_count() or 1


def describe() -> Machine:
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return Machine(
        cores=_cores(),
        quota=cpu_quota(),
        threads=torch.get_num_threads(),
        interop_threads=torch.get_num_interop_threads(),
        ranks=max(int(ranks), 1) if ranks.isdecimal() else 1,
        switches=tuple(_switches_on()),
    )
