"""Reads a file of source code as Python does, and gives its text a digest."""

import hashlib
import linecache
import os

_LARGEST_FILE = 4 << 20


def lines_of(path: str) -> list[str]:
    """Return no lines for what is neither a small regular file nor a notebook's cell."""
    if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE:
        linecache.checkcache(path)
    elif path not in linecache.cache:
        return []
    return linecache.getlines(path)


def digest_of(lines: list[str]) -> str:
    return hashlib.sha256("".join(lines).encode(errors="replace")).hexdigest()[:32]
