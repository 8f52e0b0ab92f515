"""The saved profile: a ZIP of one JSON header and a member per column. docs/files.md describes it."""

import json
import os
import zipfile
import zlib
from dataclasses import asdict
from typing import Any, BinaryIO

import msgspec
import numpy as np

from opscope.errors import FormatError
from opscope.trace.contents import MOST_RANKS, TraceInfo
from opscope.trace.identity import from_plain, to_plain
from opscope.trace.records import DeviceType, Frame, Signature, Track, as_tuples
from opscope.trace.tables import NONE, Allocations, Array, Calls, Marks, Sightings, Spans, Table
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, StrPath, replacing

FORMAT_VERSION = 3
_HEADER = "opscope.json"
_TABLES: dict[str, type[Table]] = {
    "spans": Spans,
    "allocations": Allocations,
    "calls": Calls,
    "sightings": Sightings,
    "marks": Marks,
}
_END_RECORD_BYTES = 22
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError, AttributeError, OverflowError, msgspec.ValidationError),
)
_AS_DIFFERENCES = ("start", "time", "parent", "sequence", "correlation", "record_id")


def _encode(table: Table, name: str) -> bytes:
    """Small numbers, with all their first bytes first: the long runs of zeros cost almost nothing."""
    values = table.stored[name]
    if name == "end":
        values = values - getattr(table, "start")  # noqa: B009
    elif name in _AS_DIFFERENCES:
        values = np.diff(values, prepend=values.dtype.type(0))
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return values.view(np.uint8).reshape(-1, values.itemsize).T.tobytes()


def _decode(data: bytes, name: str, dtype: str, earlier: dict[str, Array]) -> Array:
    kind = np.dtype(dtype).newbyteorder("<")
    planes = np.frombuffer(data, np.uint8).reshape(kind.itemsize, len(data) // kind.itemsize)
    values: Array = np.stack(list(planes), axis=1).view(kind).ravel()
    if name == "end":
        return values + earlier.get("start", 0)
    return np.cumsum(values, dtype=dtype) if name in _AS_DIFFERENCES else values


def save(trace: Trace, path: StrPath) -> None:
    header = {
        "version": FORMAT_VERSION,
        "info": asdict(trace.info),
        "signatures": [signature._replace(kind=signature.kind.value) for signature in trace.signatures],  # type: ignore[arg-type]
        "tracks": trace.tracks,
        "frames": trace.frames,
        "texts": trace.texts,
        "owners": [to_plain(owner) for owner in trace.owners],
    }
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(_HEADER, json.dumps(header, separators=(",", ":")))
        for table_name in _TABLES:
            table = getattr(trace, table_name)
            for name in table.stored:
                archive.writestr(f"{table_name}/{name}", _encode(table, name))


def load(path: StrPath, max_bytes: int = MAX_BYTES) -> Trace:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if _HEADER not in archive.namelist():
                    raise FormatError("it is a ZIP file, but not a saved profile")
                if sum(member.file_size for member in archive.infolist()) > max_bytes:
                    raise FormatError(f"it unpacks to more than the limit of {max_bytes:,} bytes")
                header = json.loads(archive.read(_HEADER))
                if header["version"] > FORMAT_VERSION:
                    raise FormatError(f"its format version {header['version']} needs a newer opscope")
                _check_directory(file, archive)
                return _checked(_trace(header, archive))
        except FormatError:
            raise
        except _DAMAGE as error:
            raise FormatError(f"the saved profile is truncated or damaged ({error})") from None


def _check_directory(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    """A ZIP's list of members has no checksum, and a column that went missing would read as its default."""
    file.seek(-_END_RECORD_BYTES - len(archive.comment), os.SEEK_END)
    stated = int.from_bytes(file.read(_END_RECORD_BYTES)[10:12], "little")
    columns = {f"{table}/{name}" for table, kind in _TABLES.items() for name in kind.schema()}
    if len(columns.intersection(archive.namelist())) + 1 != stated:
        raise ValueError("its list of members is wrong")


def _trace(header: dict[str, Any], archive: zipfile.ZipFile) -> Trace:
    tables: dict[str, Any] = {}
    members = set(archive.namelist())
    for table_name, kind in _TABLES.items():
        columns: dict[str, Array] = {}
        for name, spec in kind.schema().items():
            if f"{table_name}/{name}" in members:
                columns[name] = _decode(archive.read(f"{table_name}/{name}"), name, spec.dtype, columns)
        tables[table_name] = kind(columns)
    return Trace(
        info=msgspec.convert(header["info"], TraceInfo),
        signatures=[
            one._replace(dims=as_tuples(one.dims), strides=as_tuples(one.strides))
            for one in msgspec.convert(header["signatures"], list[Signature])
        ],
        tracks=msgspec.convert(header["tracks"], list[Track]),
        frames=msgspec.convert(header["frames"], list[Frame]),
        texts=msgspec.convert(header["texts"], list[str]),
        owners=[from_plain(owner) for owner in header["owners"]],
        **tables,
    )


def _checked(trace: Trace) -> Trace:
    """A reference that points nowhere, or in a circle, would give wrong sums or never end."""
    for table_name in _TABLES:
        table = getattr(trace, table_name)
        for name, spec in table.schema().items():
            values = getattr(table, name)
            if spec.refers_to and len(table):
                after = np.arange(len(table)) if name == "parent" else len(getattr(trace, spec.refers_to))
                if values.min() < min(spec.default, 0) or (values >= after).any():
                    raise ValueError(f"{table_name}/{name} is out of range")
    if not all(0 <= (number or 0) <= MOST_RANKS for number in (trace.info.rank, trace.info.world_size)):
        raise ValueError("the rank is out of range")
    for signature in trace.signatures:
        DeviceType(signature.device_type)
        if abs(signature.flops) >= 2**64 or not all(isinstance(sizes, tuple) for sizes in signature.dims):
            raise ValueError("a signature is out of range")
    for at, frame in enumerate(trace.frames):
        if not (NONE <= frame.parent < at and NONE <= frame.owner < len(trace.owners)):
            raise ValueError("a frame is out of range")
    return trace
