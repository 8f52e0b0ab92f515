"""Describes how the program ended, from its exception or signal."""

import math
import re
import time
import traceback
from collections.abc import Iterator

import numpy as np

from opscope.activity_profilers.common.frame_names import FrameNames, libraries_among
from opscope.trace.records import Frame
from opscope.trace.status import Ending, Shortage

_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|std::bad_alloc|_ALLOC_FAILED|^Caught \w*MemoryError"
)
_KILLED_WORKER = re.compile(r"DataLoader worker .* (killed by signal: Killed|exited unexpectedly)")
_FROM_A_WORKER = "in DataLoader worker process"
_CALL_IN_A_TRACEBACK = re.compile(r'^  File "(.+)", line (\d+), in (\S+)$', re.M)
_FROM_A_PEER = re.compile(
    r"(closed|reset) by (remote )?peer|Broken pipe|Timed out waiting|remote process exit"
    r"|Application timeout caused pair|communicator was aborted|[Ww]atchdog caught|failed to pass monitoredBarrier"
)
_PEER_ERRORS = ("DistNetworkError", "DistStoreError")
_SIZE = r"([\d.]+) (bytes|[KMG]iB)"
_BYTES_IN = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_RECENT_NS = 10 * 10**9


def chain_of(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and then those that it came from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _message(error: BaseException) -> str:
    """`str()` would run the program's code."""
    return " ".join(part for part in error.args if isinstance(part, str))


def _failed_allocation(error: BaseException | None) -> BaseException | None:
    for link in chain_of(error):
        is_torchs = isinstance(link, RuntimeError) and _NO_MEMORY.search(_message(link))
        if isinstance(link, MemoryError) or is_torchs:
            return link
    return None


def _calls_in_a_worker(failure: BaseException | None) -> list[tuple[str, int, str]]:
    """A DataLoader raises its worker's error again, with the worker's traceback as text."""
    message = _message(failure) if failure else ""
    calls = _CALL_IN_A_TRACEBACK.findall(message) if _FROM_A_WORKER in message else []
    return [(file, int(line), function) for file, line, function in calls]


def size_of_failed_array(error: BaseException | None) -> int:
    """Return the size of the array that NumPy could not allocate, or 0 for any other error."""
    match getattr(_failed_allocation(error), "__dict__", None):
        case {"shape": tuple() as shape, "dtype": np.dtype() as dtype}:
            return int(math.prod(shape) * dtype.itemsize)
    return 0


def shortage_in_message(error: BaseException | None) -> Shortage | None:
    """Read the figures in the error of a device's allocator."""
    failure = _failed_allocation(error)
    message = _message(failure) if failure else ""

    def size(pattern: str) -> int:
        match = re.search(pattern, message)
        return round(float(match[1]) * _BYTES_IN[match[2]]) if match else 0

    if not (device := re.match(r"(CUDA|HIP|XPU) (?:error: )?out of memory(?:.*?GPU (\d+))?", message, re.S)):
        return None
    unused = size(rf"{_SIZE} is reserved by PyTorch but unallocated")
    return Shortage(
        device=device[1].lower().replace("hip", "cuda") + (f":{device[2]}" if device[2] else ""),
        kind="failure",
        request=size(rf"Tried to allocate {_SIZE}"),
        used=size(rf"{_SIZE} is allocated by PyTorch") + unused,
        unused=unused,
    )


def of(
    is_failure: bool,
    error: BaseException | None,
    signal_number: int,
    shortage: Shortage | None,
    has_kernel_killed: bool,
) -> Ending:
    if signal_number:
        return Ending(kind="signal", signal=signal_number)
    if error is None:
        has_just_failed = (
            shortage and shortage.kind == "failure" and time.time_ns() < shortage.time_ns + _RECENT_NS
        )
        return Ending(kind="exit", is_out_of_memory=bool(is_failure and has_just_failed))
    failure = _failed_allocation(error)
    names = FrameNames()
    calls = traceback.walk_tb((failure or error).__traceback__)
    stack = tuple(names.of_code(frame.f_code, line) for frame, line in calls)
    in_a_worker = tuple(names.of_place(*call) for call in _calls_in_a_worker(failure))
    stack += in_a_worker
    links = list(chain_of(error))
    has_lost_a_worker = has_kernel_killed and any(_KILLED_WORKER.search(_message(link)) for link in links)
    return Ending(
        kind="error",
        error=type(error).__name__,
        stack=stack,
        libraries=libraries_among(list(map(Frame, stack))),
        is_from_peer=any(
            type(link).__name__ in _PEER_ERRORS
            or (isinstance(link, RuntimeError) and _FROM_A_PEER.search(_message(link)))
            for link in links
        ),
        is_out_of_memory=failure is not None or has_lost_a_worker,
        has_lost_a_worker=has_lost_a_worker,
        is_in_a_worker=bool(in_a_worker),
    )
