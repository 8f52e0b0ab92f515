"""The saved profile: a ZIP archive with a JSON header and one member per column. docs/files.md describes it."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, is_dataclass
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np

from opscope.errors import FormatError
from opscope.formats.chrome.events import Sizes
from opscope.formats.compression import check_size
from opscope.trace.contents import MAX_RANK, TABLES, TraceInfo
from opscope.trace.identity import Identity, ModuleInfo, OptimizerInfo, ParameterInfo, TensorInfo
from opscope.trace.records import DeviceType, Frame, Signature, Track
from opscope.trace.tables import NONE, Array, Table, blocks
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath, replacing
from opscope.utils.threads import results_of

FORMAT_VERSION = 4
_HEADER_NAME = "opscope.json"
_STORED_AS_DIFFERENCES = ("start", "time", "parent", "sequence", "correlation", "record_id")
_LARGEST_PLAIN_MEMBER = 1 << 30
_BYTES_WORTH_THREADS = 100 << 20
_ROWS_IN_THE_CACHE = 1 << 15
_LATEST_NS = 9 * 10**18
_ZIP_END_RECORD_BYTES = 22
_ZIP_MEMBER_COUNT = slice(10, 12)
_FIELD_NAMES = {
    cls.__name__: [field.name for field in fields(cls)]
    for cls in (ModuleInfo, OptimizerInfo, ParameterInfo, TensorInfo)
} | {cls.__name__: ["address", "generation"] for cls in Identity.__subclasses__()}


class _Versioned(msgspec.Struct):
    version: int


class _Header(_Versioned):
    info: TraceInfo
    signatures: list[Signature]
    tracks: list[Track]
    frames: list[Frame]
    texts: list[str]
    owners: list[dict[str, Any]]
    lines: list[Frame] = []


class _StoredIdentity(msgspec.Struct):
    address: int
    generation: int


def _encode_column(table: Table, name: str) -> Iterator[bytes]:
    """Make the numbers small and group their bytes by position, so that long runs of zeros compress well.

    The lowest bytes of all rows come first. A block at a time is encoded, so that saving needs little memory.
    """
    width = table.stored[name].itemsize
    for position in range(width):
        for rows in blocks(len(table)):
            values = _small_numbers(table, name, rows)
            values = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
            yield values.view(np.uint8)[position::width].tobytes()


def _small_numbers(table: Table, name: str, rows: slice) -> Array:
    values = table.stored[name]
    if name == "end":
        return np.asarray(values[rows] - getattr(table, "start")[rows])  # noqa: B009
    if name in _STORED_AS_DIFFERENCES:
        return np.diff(values[rows], prepend=values[rows.start - 1] if rows.start else values.dtype.type(0))
    return values[rows]


def _encode_owner(value: Any) -> Any:
    """Turn an owner, and each object inside it, into `{type name: [fields]}`."""
    if isinstance(value, Identity):
        return {type(value).__name__: value.key}
    if is_dataclass(value):
        return {type(value).__name__: [_encode_owner(getattr(value, field.name)) for field in fields(value)]}
    return list(map(_encode_owner, value)) if isinstance(value, tuple) else value


def save(trace: Trace, path: StrPath) -> None:
    with replacing(path) as file:
        write(trace, file)


def write(trace: Trace, file: BinaryIO) -> None:
    header = {
        "version": FORMAT_VERSION,
        "info": asdict(trace.info),
        "signatures": [(name, kind.value, *rest) for name, kind, *rest in trace.signatures],
        "tracks": trace.tracks,
        "frames": trace.frames,
        "lines": trace.lines,
        "texts": trace.texts,
        "owners": list(map(_encode_owner, trace.owners)),
    }
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER_NAME, json.dumps(header, separators=(",", ":")))
        for table_name in TABLES:
            table = getattr(trace, table_name)
            for name in table.stored:
                is_huge = table.stored[name].nbytes > _LARGEST_PLAIN_MEMBER
                with archive.open(f"{table_name}/{name}", "w", force_zip64=is_huge) as member:
                    member.writelines(_encode_column(table, name))


def _damaged(cause: object) -> FormatError:
    return FormatError(f"The saved profile is truncated or damaged ({cause}).")


@contextmanager
def _parsing() -> Iterator[None]:
    """Report what zipfile and json raise for bad data. Wrap only their calls, so that our bugs stay visible."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise _damaged(error) from None


def _validated(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, dec_hook=_decode_identity)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _damaged(error) from None


def _decode_identity(cls: type[Identity], value: object) -> Identity:
    stored = msgspec.convert(value, _StoredIdentity)
    return cls(stored.address, stored.generation)


def _with_field_names(value: object) -> object:
    """Turn each `{type name: [fields]}` into `{field name: field}`, which msgspec can validate."""
    if isinstance(value, list):
        return list(map(_with_field_names, value))
    if isinstance(value, dict):
        for type_name, values in value.items():
            if type_name in _FIELD_NAMES and isinstance(values, list):
                return dict(zip(_FIELD_NAMES[type_name], map(_with_field_names, values), strict=False))
    return value


def load(file: BinaryIO, max_bytes: int) -> Trace:
    with _parsing():
        archive = zipfile.ZipFile(file)
    if _HEADER_NAME not in archive.namelist():
        raise FormatError("The file is a ZIP archive, but not a saved profile.")
    check_size(sum(member.file_size for member in archive.infolist()), max_bytes)
    header = _read_header(archive)
    _check_member_count(file, archive)
    _check_lengths(archive)
    tables: dict[str, Any] = {name: _read_table(archive, name) for name in TABLES}
    trace = Trace(
        info=header.info,
        signatures=header.signatures,
        tracks=header.tracks,
        frames=header.frames,
        lines=header.lines,
        texts=header.texts,
        owners=[
            _validated(_with_field_names(owner), ModuleInfo if "ModuleInfo" in owner else OptimizerInfo)
            for owner in header.owners
        ],
        **tables,
    )
    _check_ranges(trace)
    return trace


def _read_header(archive: zipfile.ZipFile) -> _Header:
    with _parsing():
        members = json.loads(archive.read(_HEADER_NAME))  # msgspec would refuse a NaN in the user's metadata.
    version = _validated(members, _Versioned).version
    if version > FORMAT_VERSION:
        raise FormatError(f"Format version {version} needs a newer opscope. Upgrade opscope to read it.")
    header: _Header = _validated(members, _Header)
    sizes = _validated([(item.dims, item.strides) for item in header.signatures], list[tuple[Sizes, Sizes]])
    for position, (dims, strides) in enumerate(sizes):
        header.signatures[position] = header.signatures[position]._replace(dims=dims, strides=strides)
    return header


def _check_member_count(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    """Notice a lost column, which would read as its default. A ZIP's list of members has no checksum."""
    file.seek(-_ZIP_END_RECORD_BYTES - len(archive.comment), os.SEEK_END)
    stated_count = int.from_bytes(file.read(_ZIP_END_RECORD_BYTES)[_ZIP_MEMBER_COUNT], "little")
    known = {_HEADER_NAME} | {f"{table}/{name}" for table, cls in TABLES.items() for name in cls.schema()}
    if len(known.intersection(archive.namelist())) != stated_count:
        raise _damaged("its list of members is wrong")


def _check_lengths(archive: zipfile.ZipFile) -> None:
    """Compare the lengths that the columns claim to have, before any of them is unpacked."""
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    for table_name, table in TABLES.items():
        row_counts = set()
        for name, column in table.schema().items():
            if (member := f"{table_name}/{name}") in sizes:
                row_count, extra_bytes = divmod(sizes[member], np.dtype(column.dtype).itemsize)
                row_counts.add(row_count)
                if extra_bytes or len(row_counts) > 1:
                    raise _damaged(f"{member} has the wrong length")


def _read_column(archive: zipfile.ZipFile, table_name: str, name: str) -> Array:
    member = f"{table_name}/{name}"
    with _parsing():
        data = np.frombuffer(archive.read(member), np.uint8)
    dtype = np.dtype(TABLES[table_name].schema()[name].dtype).newbyteorder("<")
    if len(data) != archive.getinfo(member).file_size:
        raise _damaged(f"{member} has the wrong length")
    planes = data.reshape(dtype.itemsize, -1)
    values = np.zeros(planes.shape[1], dtype)
    by_row = values.view(np.uint8).reshape(-1, dtype.itemsize)
    used = [position for position, plane in enumerate(planes) if plane.max(initial=0)]
    for rows in blocks(len(values), _ROWS_IN_THE_CACHE):
        for position in used:
            by_row[rows, position] = planes[position, rows]
    return np.cumsum(values, dtype=dtype, out=values) if name in _STORED_AS_DIFFERENCES else values


def _read_table(archive: zipfile.ZipFile, table_name: str) -> Table:
    names = [name for name in TABLES[table_name].schema() if f"{table_name}/{name}" in archive.namelist()]
    is_large = sum(member.file_size for member in archive.infolist()) > _BYTES_WORTH_THREADS
    readers = [partial(_read_column, archive, table_name, name) for name in names]
    columns = dict(zip(names, results_of(readers, in_threads=is_large), strict=True))
    if "end" in columns:
        columns["end"] += columns.get("start", 0)
    return TABLES[table_name](columns)


def _check_ranges(trace: Trace) -> None:
    """Check the values. A reference to nowhere would give wrong sums, and a circle of parents an endless loop."""
    for table_name in TABLES:
        table = getattr(trace, table_name)
        for name, column in table.schema().items():
            values = getattr(table, name)
            if column.refers_to and len(table):
                limit = np.arange(len(table)) if name == "parent" else len(getattr(trace, column.refers_to))
                if values.min() < min(column.default, 0) or (values >= limit).any():
                    raise _damaged(f"{table_name}/{name} is out of range")
    info = trace.info
    if not all(0 <= (number or 0) <= MAX_RANK for number in (info.rank, info.world_size)):
        raise _damaged("the rank is out of range")
    if not all(abs(time) < _LATEST_NS for time in chain((info.start_ns, info.end_ns), *info.windows)):
        raise _damaged("its start or its end is out of range")
    if len(info.window_phases) not in (0, len(info.windows)):
        raise _damaged("its windows and their phases differ in number")
    if info.main_track is not None and not 0 <= info.main_track < len(trace.tracks):
        raise _damaged("its main track is out of range")
    if info.status is not None and not info.status.is_consistent():
        raise _damaged("a line of its status is out of range")
    _validated([signature.device_type for signature in trace.signatures], list[DeviceType])
    if any(abs(signature.flops) >= 2**64 for signature in trace.signatures):
        raise _damaged("a number of FLOPs is out of range")
    for position, frame in chain(enumerate(trace.frames), enumerate(trace.lines)):
        if not (NONE <= frame.parent < position and NONE <= frame.owner < len(trace.owners)):
            raise _damaged("a frame is out of range")
