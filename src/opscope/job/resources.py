"""The memory and the file descriptors that a save needs, in a program that may have used them up."""

import errno
import mmap
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opscope.utils import control_groups

if sys.platform != "win32":
    import resource

# For each version of control groups: the file with the limit, and the memory that the kernel cannot free.
_LIMITS = {"memory.max": ("anon", "shmem"), "memory.limit_in_bytes": ("total_rss", "total_shmem")}


def _sum_of(names: tuple[str, ...], text: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{'|'.join(names)}):? +(\d+)", text, re.M)))


def _room_in_groups() -> Iterator[int]:
    """Yield the room under each limit of the process's control group and of those above it."""
    for folder in control_groups.folders("memory"):
        for limit_name, used_names in _LIMITS.items():
            if (limit := control_groups.text_of(folder / limit_name).strip()).isdecimal():
                yield int(limit) - _sum_of(used_names, control_groups.text_of(folder / "memory.stat"))


def available_bytes() -> int:
    """Return how much more memory the process can use before Linux kills it. Elsewhere, there is no known limit."""
    on_machine = 1024 * _sum_of(("MemAvailable", "SwapFree"), control_groups.text_of(Path("/proc/meminfo")))
    return min([on_machine or sys.maxsize, *_room_in_groups()])


def free_addresses() -> int | None:
    """Return how many more bytes the process can map under `ulimit -v`, or None if it has no such limit."""
    if sys.platform != "linux":
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return None
    return limit - 1024 * _sum_of(("VmSize",), control_groups.text_of(Path("/proc/self/status")).expandtabs())


def room_for_a_save() -> int:
    addresses = free_addresses()
    return min(available_bytes(), sys.maxsize if addresses is None else addresses)


def kills_for_memory() -> int:
    """Return how many processes the kernel has killed for lack of memory."""
    return _sum_of(("oom_kill",), control_groups.text_of(Path("/proc/vmstat")))


class Reserve:
    """Addresses that a save can use after the program has reached `ulimit -v`. They take no real memory."""

    _BYTES = 64 << 20

    def __init__(self) -> None:
        self._addresses: mmap.mmap | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._addresses = mmap.mmap(-1, self._BYTES, mmap.MAP_PRIVATE)

    def release(self) -> None:
        self._addresses = None


def _is_out_of_descriptors() -> bool:
    try:
        for descriptor in os.pipe():
            os.close(descriptor)
    except OSError as error:
        return error.errno == errno.EMFILE
    return False


@contextmanager
def spare_descriptors(has_ended: bool) -> Iterator[None]:
    """Make room for our files. A program that has ended no longer needs its standard input."""
    if sys.platform == "win32" or not _is_out_of_descriptors():
        yield
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == hard and has_ended:
        with suppress(OSError):
            os.close(0)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft + 4, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
