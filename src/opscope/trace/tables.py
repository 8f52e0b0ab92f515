"""The columns of a trace. Times are nanoseconds since the Unix epoch. A reference is a position, or NONE."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from opscope.trace.records import Role

Array = NDArray[Any]
NONE = -1


@dataclass(frozen=True)
class Column:
    dtype: str
    default: int
    refers_to: str | None


def column(dtype: str, default: int = 0) -> Any:
    return Column(dtype, default, None)


def reference(to: str, default: int = NONE) -> Any:
    """Declare a column of positions in the trace's attribute `to`."""
    return Column("int32", default, to)


def blocks(length: int, rows: int = 1 << 13) -> Iterator[slice]:
    """Yield slices so short that temporary arrays stay in the CPU cache and do not raise the peak memory.

    At 64 KB, malloc also reuses their memory. From 128 KB it maps new pages, and each of those costs a fault.
    """
    return (slice(start, min(start + rows, length)) for start in range(0, length, rows))


def distinct(keys: Array, limit: int) -> tuple[Array, Array]:
    """Work like `np.unique` with an inverse, for keys from 0 to below `limit`. A small limit saves the sort."""
    if limit > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.zeros(limit, bool)
    is_present[keys] = True
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]


def look_up(values: Array, positions: Array) -> Array:
    """Return `values[positions]`, with NONE where the position is NONE. Values of 32 bits stay that small."""
    return np.append(values, np.int8(NONE))[positions]


def rows_where(is_chosen: Array) -> Array | slice:
    """Return an index of the chosen rows. For adjacent rows it is a slice, so that indexing copies nothing."""
    count = np.count_nonzero(is_chosen)
    first = int(is_chosen.argmax()) if count else 0
    adjacent = slice(first, first + count)
    return adjacent if is_chosen[adjacent].all() else np.flatnonzero(is_chosen)


def positions_in(ids: Array, wanted: Array) -> Array:
    """Return the position of each wanted id in `ids`, or NONE. Ids of 0 or less never match."""
    rows = np.flatnonzero(ids > 0)
    if not len(rows):
        return np.full(len(wanted), NONE, np.int32)
    rows = rows[np.argsort(ids[rows], kind="stable")]
    closest = rows.take(ids[rows].searchsorted(wanted), mode="clip")
    return np.where(ids[closest] == wanted, closest, NONE).astype(np.int32)


class Table:
    """Columns of equal length. A column that is not stored holds its default value and takes no memory."""

    def __init__(self, columns: Mapping[str, Any] | None = None) -> None:
        schema = self.schema()
        self.stored: dict[str, Array] = {}
        for name, values in (columns or {}).items():
            as_array: Any = np.frombuffer if isinstance(values, bytes) else np.asarray
            self.stored[name] = as_array(values, schema[name].dtype)
        lengths = {len(values) for values in self.stored.values()}
        if len(lengths) > 1:
            raise ValueError(f"The columns of {type(self).__name__} differ in length.")
        self._length = lengths.pop() if lengths else 0
        for name, spec in schema.items():
            values = self.stored.get(name)
            if values is None:
                default = np.array(spec.default, spec.dtype)
                values = np.ndarray(self._length, spec.dtype, default, strides=(0,))
            setattr(self, name, values)

    @classmethod
    @cache
    def schema(cls) -> dict[str, Column]:
        return {name: value for name, value in vars(cls).items() if isinstance(value, Column)}

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.stored,)

    def with_columns(self, **columns: Any) -> Self:
        return type(self)(self.stored | columns)

    def followed_by(self, other: Self) -> Self:
        names = self.stored.keys() | other.stored.keys()
        columns = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names}
        return type(self)(columns)

    def take(self, rows: Array) -> Self:
        return type(self)({name: values[rows] for name, values in self.stored.items()})


class Spans(Table):
    """Ops, labels, device activities and plug-in events. A row's descendants come directly after it."""

    start: Array = column("int64")
    end: Array = column("int64")
    signature: Array = reference("signatures", 0)
    track: Array = reference("tracks", 0)
    parent: Array = reference("spans")
    link: Array = reference("spans")
    """The op that caused this device activity, runtime call or plug-in event."""
    frame: Array = reference("frames")
    values: Array = reference("texts")
    """The op's scalar inputs, as a JSON list."""
    args: Array = reference("texts")
    """The other facts that were recorded for the event, as a JSON object."""
    sequence: Array = column("int64", -1)
    forward_thread: Array = column("int32")
    is_async: Array = column("bool")
    """Whether the span is outside the tree, because it ended on another thread or ran on a device."""
    device_ns: Array = column("int64")
    """The time between the CUDA events around the op."""
    correlation: Array = column("int64")
    """The id that a launch shares with what it launched, or 0."""
    record_id: Array = column("int64")
    """The op's id in an execution trace, or 0."""
    line: Array = reference("lines")
    """The innermost Python line that was running when the op began. Backward ops have none."""


class Allocations(Table):
    """Allocations, frees (negative `bytes`) and allocations that failed."""

    time: Array = column("int64")
    address: Array = column("int64")
    bytes: Array = column("int64")
    total_allocated: Array = column("int64")
    total_reserved: Array = column("int64")
    track: Array = reference("tracks", 0)
    frame: Array = reference("frames")
    device_type: Array = column("int8")
    device_index: Array = column("int8", -1)
    failed: Array = column("bool")
    place: Array = reference("texts")
    """The line of code that allocated, in the innermost function outside installed libraries."""


class Calls(Table):
    """Calls of Python functions and built-ins."""

    start: Array = column("int64")
    end: Array = column("int64")
    track: Array = reference("tracks", 0)
    frame: Array = reference("frames")
    parent: Array = reference("calls")


class Sightings(Table):
    """Each row says that a storage was seen in a role at a time: as an op's input, or in a module or optimizer."""

    time: Array = column("int64")
    address: Array = column("int64")
    bytes: Array = column("int64")
    device_type: Array = column("int8")
    device_index: Array = column("int8", -1)
    role: Array = column("int8", Role.INPUT.value)
    owner: Array = reference("owners")
    change: Array = column("int8")
    """In a profile that is cut to a label, 1 or -1 if the block begins or ends here, outside the label."""


class Samples(Table):
    """Where a Python thread was at a time. A row holds until the thread's next row, and NONE ends what is known."""

    time: Array = column("int64")
    thread: Array = column("int32")
    """The system's id of the thread."""
    line: Array = reference("lines")
    is_running: Array = column("bool")
    """False if the thread was blocked."""
    core_wait_ns: Array = column("int64")
    """How long the thread was ready to run but had no core, since its row before."""
    is_worker: Array = column("bool")
    """Whether the thread is the main thread of a DataLoader's worker process."""


class Readings(Table):
    """What the whole process used since the row before."""

    time: Array = column("int64")
    cpu_ns: Array = column("int64")
    system_ns: Array = column("int64")
    """The part of `cpu_ns` that was spent in the kernel."""
    page_faults: Array = column("int64")
    switches: Array = column("int64")
    """How often a thread gave up its core, or lost it."""
    resident_bytes: Array = column("int64")
    """The resident memory at this time, without mapped files."""


class Shapes(Table):
    """The inputs of a random few of the ops, in a profile with lines. An op is known by its start and its track."""

    time: Array = column("int64")
    track: Array = reference("tracks", 0)
    signature: Array = reference("signatures", 0)
    values: Array = reference("texts")


class Marks(Table):
    """The entries of a JSON trace that are not events: arrows, counters and the names of processes."""

    time: Array = column("int64")
    id: Array = column("int64", NONE)
    track: Array = reference("tracks", 0)
    head: Array = reference("texts", 0)
    """The name, the category and similar fields, as a JSON object."""
    args: Array = reference("texts")
    phase: Array = column("int8")
    """The ASCII code of the entry's `ph` letter."""
