"""Opens a saved profile, a status, a memory snapshot or a JSON trace. The content of the file decides which it is."""

import gc
import os
from collections.abc import Callable, Sequence
from io import BufferedReader
from pathlib import Path

from opscope.errors import FormatError
from opscope.formats import compression, journal, memory_snapshot, saved, status_file
from opscope.formats.chrome import reader as chrome_reader
from opscope.trace.graph_captures import Captures, captures_in, with_captured_origins
from opscope.trace.status import Status
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, StrPath


def _later_status(profile: Path) -> Status | None:
    try:
        return status_file.parse(status_file.beside(profile).read_bytes())
    except OSError:
        return None


def _read(
    file: BufferedReader,
    max_bytes: int,
    allow_truncated: bool,
    on_read: Callable[[], None],
    status: Status | None,
) -> Trace:
    size = os.fstat(file.fileno()).st_size
    compression.check_size(size, max_bytes, "The file")
    head = file.peek(len(journal.MAGIC))
    if head.startswith(status_file.MAGIC):
        return status_file.as_trace(status_file.parse(file.read()))
    if head.startswith(memory_snapshot.MAGIC):
        return memory_snapshot.read(file, size)
    if status is not None and head == journal.MAGIC:  # The job was killed during its first save.
        return status_file.as_trace(status)
    if head.startswith(b"PK"):
        trace = saved.load(file, max_bytes)
    elif head.startswith(journal.MAGIC):
        trace = journal.load(file, max_bytes)
    else:
        return chrome_reader.read(compression.unpacking(file), max_bytes, allow_truncated, on_read)
    return trace if status is None else status_file.with_later_status(trace, status)


def read_trace(
    path: StrPath,
    max_bytes: int = MAX_BYTES,
    *,
    allow_truncated: bool = False,
    on_progress: Callable[[int], object] | None = None,
    captures: Sequence[Captures] = (),
) -> Trace:
    """Read one file. `on_progress` is called with the number of bytes that have been read so far."""

    def on_read() -> None:
        if on_progress is not None and file.seekable():
            on_progress(file.tell())

    was_collecting = gc.isenabled()
    if was_collecting:
        gc.disable()  # Parsing makes millions of containers and no cycles, so collections would only waste time.
    try:
        with open(path, "rb") as file:
            trace = _read(
                file, max_bytes, allow_truncated, on_read, _later_status(Path(os.path.realpath(path)))
            )
            return with_captured_origins(trace, captures)
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None
    finally:
        if was_collecting:
            gc.enable()


def read_captures(path: StrPath, max_bytes: int = MAX_BYTES) -> Captures:
    """Read the CUDA graphs whose capture a file has recorded."""
    trace = read_trace(path, max_bytes)
    captures = captures_in(trace)
    trace.release()
    if not captures.graphs:
        raise FormatError(f"{os.fspath(path)}: The profile has no capture of a CUDA graph.")
    return captures
