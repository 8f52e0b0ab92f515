"""Tunes glibc's allocator for a command that works on large arrays."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def keep_freed_memory() -> None:
    """Make the next array reuse the last one's pages. By default, each page of each array costs a fault."""
    with suppress(AttributeError, OSError, TypeError):  # Other systems have no mallopt.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)  # The arena of another thread cannot hold a large array.
