"""gzip and zstd: known by their first bytes when reading, and by the file's name when writing."""

import gzip
import io
import sys
import zlib
from typing import Any, BinaryIO

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (gzip.BadGzipFile, zlib.error, zstd.ZstdError)
"""What reading raises for damaged data. For data that ends early, it raises EOFError."""


def unpacking(file: io.BufferedReader) -> io.BufferedIOBase:
    magic = file.peek(4)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    return zstd.ZstdFile(file) if magic.startswith(b"\x28\xb5\x2f\xfd") else file


def packing(file: BinaryIO, name: str) -> Any:
    """zstd for a name that ends in `.zst`, and gzip for any other."""
    if name.endswith(".zst"):
        return zstd.ZstdFile(file, "wb")
    return gzip.GzipFile(name, "wb", compresslevel=1, fileobj=file)
