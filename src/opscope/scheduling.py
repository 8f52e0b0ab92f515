"""Which steps of a loop to record."""

import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opscope.config import TorchLikeEnum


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
    length = wait + warmup + active

    def action_at(step: int) -> ProfilerAction:
        cycle, position = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= cycle or position < wait:
            return ProfilerAction.NONE
        if position < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if position == length - 1 else ProfilerAction.RECORD

    return action_at


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[Any], None]:
    """An `on_trace_ready` that writes each cycle's Chrome trace under the name TensorBoard looks for."""

    def write(prof: Any) -> None:
        Path(dir_name).mkdir(parents=True, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        suffix = ".gz" if use_gzip else ""
        prof.export_chrome_trace(Path(dir_name, f"{worker}.{time.time_ns()}.pt.trace.json{suffix}"))

    return write
