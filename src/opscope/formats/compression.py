"""gzip and zstd. A reader goes by the first bytes of the file, and a writer goes by its name."""

import gzip
import io
import sys
import zlib
from typing import Any, BinaryIO

from opscope.errors import FormatError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (gzip.BadGzipFile, zlib.error, zstd.ZstdError)
"""The errors that damaged data raises. Data that ends early raises EOFError instead."""


def check_size(size: int, max_bytes: int, what: str = "The decompressed file") -> None:
    if size > max_bytes:
        raise FormatError(
            f"{what} is larger than the limit of {max_bytes:,} bytes. "
            "To raise the limit, use --max-bytes or max_bytes=."
        )


def unpacking(file: io.BufferedReader) -> io.BufferedIOBase:
    """Return a file that decompresses `file`, or `file` itself if it is not compressed."""
    magic = file.peek(4)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    return zstd.ZstdFile(file) if magic.startswith(b"\x28\xb5\x2f\xfd") else file


def packing(file: BinaryIO, name: str) -> Any:
    """Return a file that compresses into `file`: with zstd if `name` ends in `.zst`, and otherwise with gzip."""
    if name.endswith(".zst"):
        return zstd.ZstdFile(file, "wb")
    return gzip.GzipFile(name, "wb", compresslevel=1, fileobj=file)
