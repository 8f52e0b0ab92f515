"""Tunes glibc's allocator. On other systems, these functions do nothing."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def _set(option: int, value: int) -> None:
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(option, value)


def share_one_arena() -> None:
    """Make new threads use the existing heap. By default, each takes 64 MB of addresses for its own."""
    _set(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Make the next array reuse the last one's pages. By default, each page of each array costs a fault."""
    _set(_M_MMAP_MAX, 0)
    _set(_M_TRIM_THRESHOLD, 2**31 - 1)
    share_one_arena()  # The arena of another thread cannot hold a large array.
