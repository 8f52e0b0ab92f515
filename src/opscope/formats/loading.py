"""Opens a saved profile or a JSON trace, whichever the file's content says that it is."""

import gc
import os
from collections.abc import Callable

from opscope.errors import FormatError
from opscope.formats import compression, saved
from opscope.formats.chrome import reader as chrome_reader
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, StrPath

OnProgress = Callable[[int], object]
"""Gets the number of the file's bytes that have been read."""


def _read(path: StrPath, max_bytes: int, allow_truncated: bool, on_progress: OnProgress | None) -> Trace:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > max_bytes:
            raise FormatError(f"it is larger than the limit of {max_bytes:,} bytes")
        if file.peek(2).startswith(b"PK"):
            return saved.load(path, max_bytes)

        def on_read() -> None:
            if on_progress is not None and file.seekable():
                on_progress(file.tell())

        unpacked = compression.unpacking(file)
        return chrome_reader.read(unpacked, max_bytes, allow_truncated=allow_truncated, on_read=on_read)


def read_trace(
    path: StrPath,
    max_bytes: int = MAX_BYTES,
    *,
    allow_truncated: bool = False,
    on_progress: OnProgress | None = None,
) -> Trace:
    was_collecting = gc.isenabled()
    gc.disable()  # parsing makes millions of containers and no cycles, and would set off collection after collection
    try:
        return _read(path, max_bytes, allow_truncated, on_progress)
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None
    finally:
        if was_collecting:
            gc.enable()
