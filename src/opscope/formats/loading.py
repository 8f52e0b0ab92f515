"""Opens a saved profile or a JSON trace, whichever the file's content says that it is."""

import codecs
import gc
import gzip
import os
import zlib
from typing import BinaryIO

from opscope.errors import FormatError
from opscope.files import MAX_BYTES, StrPath
from opscope.formats import chrome_reader, saved
from opscope.trace.trace import Trace

_CHUNK = 1 << 24


def _json_text(file: BinaryIO | gzip.GzipFile, max_bytes: int) -> bytearray:
    text = bytearray(file.read(4096).removeprefix(codecs.BOM_UTF8))
    if not text.lstrip().startswith((b"{", b"[")):
        raise FormatError("it is neither a saved profile nor a UTF-8 JSON trace" if text else "it is empty")
    while len(text) <= max_bytes and (more := file.read(_CHUNK)):
        text += more
    if len(text) > max_bytes:
        raise FormatError(f"it unpacks to more than the limit of {max_bytes:,} bytes")
    return text


def _read(path: StrPath, max_bytes: int) -> Trace:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > max_bytes:
            raise FormatError(f"it is larger than the limit of {max_bytes:,} bytes")
        magic = file.peek(2)[:2]
        if magic == b"PK":
            return saved.load(path, max_bytes)
        try:
            text = _json_text(gzip.GzipFile(fileobj=file) if magic == b"\x1f\x8b" else file, max_bytes)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"its gzip data is truncated or damaged ({error})") from None
    return chrome_reader.parse(text)


def read_trace(path: StrPath, max_bytes: int = MAX_BYTES) -> Trace:
    was_collecting = gc.isenabled()
    gc.disable()  # parsing makes millions of containers and no cycles, and would set off collection after collection
    try:
        return _read(path, max_bytes)
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None
    finally:
        if was_collecting:
            gc.enable()
