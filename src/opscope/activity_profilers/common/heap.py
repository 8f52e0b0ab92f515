"""Reads how much memory malloc has handed out. Unlike torch, it also knows of tensors older than a recording."""

import ctypes
from functools import cache
from typing import Any

import torch

_PROBE_BYTES = 1 << 20
_FIELDS = (
    "arena",
    "ordblks",
    "smblks",
    "hblks",
    "hblkhd",
    "usmblks",
    "fsmblks",
    "uordblks",
    "fordblks",
    "keepcost",
)


class _MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in _FIELDS]


def _in_use(mallinfo2: Any) -> int:
    info = mallinfo2()
    return int(info.hblkhd + info.uordblks)


@cache
def _mallinfo2() -> Any:
    """Return glibc's function, or None unless torch's tensors come from glibc's malloc."""
    try:
        mallinfo2 = ctypes.CDLL("libc.so.6").mallinfo2
    except (OSError, AttributeError):
        return None
    mallinfo2.restype = _MallocInfo
    before = _in_use(mallinfo2)
    probe = torch.UntypedStorage(_PROBE_BYTES, device="cpu")
    return mallinfo2 if _in_use(mallinfo2) - before >= probe.nbytes() // 2 else None


def bytes_in_use() -> int | None:
    mallinfo2 = _mallinfo2()
    return None if mallinfo2 is None else _in_use(mallinfo2)
