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
    NONE = 0
    WARMUP = 1
    RECORD = 2
    RECORD_AND_SAVE = 3


def as_action(value: object) -> ProfilerAction:
    for action in ProfilerAction:
        if action == value:
            return action
    raise TypeError(f"a schedule must return a ProfilerAction, not {value!r}")


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Skip `skip_first` steps, then go round `wait`, `warmup` and `active` steps `repeat` times (0: for ever).

    With `skip_first_wait`, the first round has no waiting steps.
    """
    if min(wait, warmup, repeat, skip_first) < 0 or active < 1:
        raise ValueError(
            "a schedule needs active >= 1, and none of wait, warmup, repeat or skip_first below 0"
        )
    return _Schedule(wait, warmup, active, repeat, skip_first, skip_first_wait)


@dataclass(frozen=True)
class _Schedule:
    """A class, so that a profiler that holds one can be pickled."""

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
    """An `on_trace_ready` that writes each cycle's Chrome trace under the name TensorBoard looks for."""
    return partial(_write_for_tensorboard, dir_name, worker_name, use_gzip)


def _write_for_tensorboard(
    folder: str | os.PathLike[str], worker_name: str | None, use_gzip: bool, prof: Any
) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
    suffix = ".gz" if use_gzip else ""
    prof.export_chrome_trace(Path(folder, f"{worker}.{time.time_ns()}.pt.trace.json{suffix}"))
