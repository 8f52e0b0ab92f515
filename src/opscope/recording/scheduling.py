"""Which steps of a loop to record."""

import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opscope.config import TorchLikeEnum
from opscope.pickling import public


@public
class ProfilerAction(TorchLikeEnum):
    """What a schedule asks for in one step. RECORD_AND_SAVE records the step and then ends the cycle."""

    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def as_action(value: object) -> ProfilerAction:
    for action in ProfilerAction:
        if action == value:
            return action
    raise TypeError(f"A schedule must return a ProfilerAction, not {value!r}.")


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Return a schedule for `profile`, which decides by the step's number whether to record it.

    After `skip_first` steps, each cycle skips `wait` steps, warms up for `warmup` steps and records `active` steps.
    There are `repeat` cycles, and 0 means no limit. If `skip_first_wait` is not 0, the first cycle does not wait.
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError("A schedule needs active >= 1, and wait, warmup, repeat and skip_first >= 0.")
    return _Schedule(wait, warmup, active, repeat, skip_first, skip_first_wait)


@dataclass(frozen=True)
class _Schedule:
    """A schedule as a class and not a closure, so that a profiler that holds it can be pickled."""

    wait: int
    warmup: int
    active: int
    repeat: int
    skip_first: int
    skip_first_wait: int

    def __call__(self, step: int) -> ProfilerAction:
        length = self.wait + self.warmup + self.active
        head_start = self.wait if self.skip_first_wait else 0
        cycle, position = divmod(step - self.skip_first + head_start, length)
        if step < self.skip_first or 0 < self.repeat <= cycle or position < self.wait:
            return ProfilerAction.NONE
        if position < self.wait + self.warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if position == length - 1 else ProfilerAction.RECORD


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[Any], None]:
    """Return an `on_trace_ready` function that writes each cycle into `dir_name`, as a trace for TensorBoard.

    File names start with `worker_name`, or else with the host name and process id. `use_gzip` compresses the files.
    """
    return partial(_write_for_tensorboard, dir_name, worker_name, use_gzip)


def _write_for_tensorboard(
    folder: str | os.PathLike[str], worker_name: str | None, use_gzip: bool, prof: Any
) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
    suffix = ".gz" if use_gzip else ""
    prof.export_chrome_trace(Path(folder, f"{worker}.{time.time_ns()}.pt.trace.json{suffix}"))
