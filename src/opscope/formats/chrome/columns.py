"""Turns batches of JSON events into columns, with almost no Python code per event.

The meaning of an event can depend on entries at the end of the file, so the reader decides it afterwards.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np

from opscope.formats.chrome.arguments import Arguments
from opscope.formats.chrome.events import (
    Args,
    Ids,
    JsonEvent,
    clear_ids,
    encode_args,
    parse_args,
    with_all_ids,
)
from opscope.trace.numbering import Numbering
from opscope.trace.records import MEMORY_NAME, OUT_OF_MEMORY_NAME
from opscope.trace.tables import NONE, Allocations, Array

LATEST_NS = 4 * 10**18
"""The limit for a time and for the base time. Their sum with a duration still fits in 64 bits."""
_LONGEST_NS = 10**18
_INT64_DIGITS = 18
_FIRST_NAMED_ID = 1 << 52
_ALLOCATION_COLUMNS = ("total_reserved", "total_allocated", "bytes", "address", "device_index", "device_type")
LaneId = tuple[int | str, int | str]
"""A pid and a tid."""
LaneMetadata = dict[tuple[str, LaneId], dict[str, Any]]
"""The arguments of each metadata event, by its name and its lane."""


class Head(NamedTuple):
    """The fields that many events have in common."""

    ph: str
    cat: str | None
    name: str
    pid: int | str
    tid: int | str
    bp: str | None
    s: str | None

    @property
    def lane_id(self) -> LaneId:
        return as_number(self.pid), as_number(self.tid)


def as_number(name: int | str) -> int | str:
    """Turn "7" into 7. Early versions of Kineto write the same thread id in both ways."""
    return int(name) if isinstance(name, str) and name.isdecimal() and len(name) <= _INT64_DIGITS else name


class Sink(IntEnum):
    """Where an event goes."""

    SPAN = 0
    CALL = 1
    ALLOCATION = 2
    MARK = 3
    METADATA = 4
    BEGIN_OR_END = 5
    EMPTY = 6
    INVALID = 7


def sink_of(head: Head) -> Sink:
    if head.ph == "X":
        return Sink.CALL if head.cat == "python_function" else Sink.SPAN
    if head.ph in ("i", "I"):
        return Sink.ALLOCATION if head.name in (MEMORY_NAME, OUT_OF_MEMORY_NAME) else Sink.SPAN
    if head.ph in ("B", "E"):
        return Sink.BEGIN_OR_END
    if len(head.ph) == 1 and head.ph.isascii():
        return Sink.METADATA if head.ph == "M" else Sink.MARK
    return Sink.INVALID if any(head) else Sink.EMPTY


class _HeadCodes(dict[tuple[Any, ...], int]):
    """Maps the fields of a head to one integer, which holds the head's number and its sink."""

    def __missing__(self, key: tuple[Any, ...]) -> int:
        self[key] = code = len(self) * len(Sink) + sink_of(Head(*key))
        return code


class GrowingTable:
    """Columns that grow in place. A column that has a default takes no memory until another value appears."""

    def __init__(self, **defaults: int) -> None:
        self._data: dict[str, bytearray] = {}
        self._dtypes: dict[str, Any] = {}
        self._defaults = defaults
        self._length = 0

    def add(self, **columns: Array) -> None:
        count = len(columns["head"])
        for name in self._data.keys() - columns.keys():
            columns[name] = np.full(count, self._defaults[name], self._dtypes[name])
        for name, values in columns.items():
            if name not in self._data:
                if name in self._defaults and (values == self._defaults[name]).all():
                    continue
                default = self._defaults.get(name, 0)
                self._data[name] = bytearray(np.full(self._length, default, values.dtype).data)
                self._dtypes[name] = values.dtype
            self._data[name] += values.data
        self._length += count

    def take_all(self) -> dict[str, Array]:
        return {name: np.frombuffer(self._data.pop(name), self._dtypes[name]) for name in list(self._data)}


def _exact_ns(microseconds: float | str) -> int:
    """Convert one time, which may be a string. Ascend writes strings because a float has too few digits."""
    try:
        whole, _, fraction = str(microseconds).strip().partition(".")
        if whole.isdecimal() and (fraction.isdecimal() or not fraction):
            tenths_of_ns = int(fraction[:4].ljust(4, "0"))
            return min(int(whole) * 1000 + (tenths_of_ns + 5) // 10, LATEST_NS)
        return max(-LATEST_NS, min(round(float(microseconds) * 1000), LATEST_NS))
    except (ValueError, OverflowError):
        return LATEST_NS


def _nanoseconds(microseconds: list[Any]) -> Array:
    """Convert many times. A value that is not a valid time becomes LATEST_NS."""
    try:
        values = _packed(microseconds, np.float64)
    except struct.error:  # Some of them are strings.
        return np.fromiter(map(_exact_ns, microseconds), np.int64, len(microseconds))
    values = np.where(np.abs(values) < LATEST_NS / 1000, values, LATEST_NS / 1000)
    whole = np.floor(values)  # Multiplying the float in one step would lose its last digits.
    fraction_ns: Array = np.floor((values - whole) * 1000 + 0.5).astype(np.int64)
    return whole.astype(np.int64) * 1000 + fraction_ns


def _packed(values: Sequence[float], dtype: Any) -> Array:
    """Return the values as an array. `struct` converts them several times faster than NumPy."""
    return np.frombuffer(struct.Struct(f"{len(values)}{np.dtype(dtype).char}").pack(*values), dtype)


def _optional_column(all_args: Sequence[Args], name: str, dtype: Any, default: int = 0) -> Array:
    values = map(getattr, all_args, repeat(name), repeat(None))
    return np.array([default if value is None else value for value in values], dtype)


class _Rows(NamedTuple):
    events: list[JsonEvent]
    head: Array
    start: Array
    end: Array

    def only(self, chosen: Array) -> "_Rows":
        if chosen.all():
            return self
        events = list(compress(self.events, chosen.tolist()))
        return _Rows(events, self.head[chosen], self.start[chosen], self.end[chosen])

    def args(self) -> list[Args]:
        return [event.args for event in self.events]


class Columns:
    """The events that have been read so far, sorted into tables."""

    def __init__(self) -> None:
        self.texts: Numbering[str] = Numbering()
        self.arguments = Arguments(self.texts)
        zeros = ("record_id", "forward_thread", "external_id", "correlation", "device_ns", "arguments")
        self.spans = GrowingTable(sequence=-1, **dict.fromkeys(zeros, 0))
        self.calls = GrowingTable()
        self.allocations = GrowingTable()
        self.marks = GrowingTable(args=NONE)
        self.metadata: LaneMetadata = {}
        self.invalid_count = 0
        self._head_codes = _HeadCodes()
        self._named_ids: Numbering[str] = Numbering()
        self._open_begins: dict[LaneId, list[JsonEvent]] = defaultdict(list)
        self._latest_ns = -LATEST_NS

    def heads(self) -> list[Head]:
        return [Head(*key) for key in self._head_codes]

    def read(self, batches: Iterable[list[JsonEvent]]) -> None:
        for batch in batches:
            self._add(batch)
        self._add([_ended(begin, self._latest_ns) for lane in self._open_begins.values() for begin in lane])

    def _add(self, events: list[JsonEvent]) -> None:
        code_of = self._head_codes.__getitem__  # This is faster than subscripting a subclass of dict.
        codes = [code_of((e.ph, e.cat, e.name, e.pid, e.tid, e.bp, e.s)) for e in events]
        head, sink = np.divmod(_packed(codes, np.int32), len(Sink))
        start = _nanoseconds([event.ts for event in events])
        length = _nanoseconds([event.dur for event in events])
        has_time = (np.abs(start) < LATEST_NS) & (length < _LONGEST_NS)
        sink[~has_time & (sink != Sink.METADATA) & (sink != Sink.EMPTY)] = Sink.INVALID
        rows = _Rows(events, head.astype(np.int32), start, start + np.maximum(length, 0))
        self._latest_ns = int(rows.end[has_time].max(initial=self._latest_ns))
        self.invalid_count += int((sink == Sink.INVALID).sum())
        adders = {
            Sink.SPAN: self._add_spans,
            Sink.CALL: self._add_calls,
            Sink.ALLOCATION: self._add_allocations,
            Sink.MARK: self._add_marks,
            Sink.METADATA: self._add_metadata,
            Sink.BEGIN_OR_END: self._pair_begins_and_ends,
        }
        for number, add in adders.items():
            if (chosen := sink == number).any():
                add(rows.only(chosen))

    def _add_spans(self, rows: _Rows) -> None:
        all_args = rows.args()
        columns = {
            "record_id": _packed([args.record_id for args in all_args], np.int64),
            "sequence": _packed([args.sequence for args in all_args], np.int64),
            "forward_thread": _packed([args.forward_thread for args in all_args], np.int32),
            "external_id": _packed([args.external_id for args in all_args], np.int64),
        }
        if (types := set(map(type, all_args))) != {Args}:
            ids = with_all_ids(all_args) if Args in types else cast(list[Ids], all_args)
            columns["correlation"] = _packed([args.correlation for args in ids], np.int64)
            columns["device_ns"] = _packed([args.device_ns for args in ids], np.int64)
            columns["old_external_id"] = _packed([args.old_external_id for args in ids], np.int64)
            unused = [name for name, values in columns.items() if (values == getattr(Ids(), name)).all()]
            clear_ids(ids, unused)
            columns["external_id"] = np.maximum(columns["external_id"], columns.pop("old_external_id"))
            columns["arguments"] = _packed(list(map(self.arguments.__getitem__, encode_args(ids))), np.int32)
        self.spans.add(head=rows.head, start=rows.start, end=rows.end, **columns)

    def _add_calls(self, rows: _Rows) -> None:
        all_args = rows.args()
        cut_start = _optional_column(all_args, "cut_start", np.int64).clip(0, _LONGEST_NS // 10)
        cut_end = _optional_column(all_args, "cut_end", np.int64).clip(0, _LONGEST_NS // 10)
        self.calls.add(head=rows.head, start=rows.start - cut_start, end=rows.end + cut_end)

    def _add_allocations(self, rows: _Rows) -> None:
        all_args = rows.args()
        schema = Allocations.schema()
        columns = {
            name: _optional_column(all_args, name, schema[name].dtype, schema[name].default)
            for name in _ALLOCATION_COLUMNS
        }
        self.allocations.add(head=rows.head, time=rows.start, **columns)

    def _add_marks(self, rows: _Rows) -> None:
        ids = [id_ if type(id_) is int else self._id_of(id_) for id_ in map(attrgetter("id"), rows.events)]
        texts = encode_args(rows.args())
        numbers = {text: self.arguments.text_number(parse_args(text)) for text in dict.fromkeys(texts)}
        args = np.fromiter(map(numbers.__getitem__, texts), np.int32, len(texts))
        self.marks.add(head=rows.head, time=rows.start, id=np.array(ids, np.int64), args=args)

    def _id_of(self, name: str | None) -> int:
        if name is None:
            return NONE
        number = as_number(name)
        return number if isinstance(number, int) else _FIRST_NAMED_ID + self._named_ids[name]

    def _add_metadata(self, rows: _Rows) -> None:
        for event, text in zip(rows.events, encode_args(rows.args()), strict=True):
            self.metadata[event.name, (as_number(event.pid), as_number(event.tid))] = parse_args(text)

    def _pair_begins_and_ends(self, rows: _Rows) -> None:
        complete = []
        for event, time in zip(rows.events, rows.start.tolist(), strict=True):
            begins = self._open_begins[as_number(event.pid), as_number(event.tid)]
            if event.ph == "B":
                begins.append(event)
            elif begins:
                complete.append(_ended(begins.pop(), time))
        self._add(complete)


def _ended(begin: JsonEvent, end_ns: int) -> JsonEvent:
    return msgspec.structs.replace(begin, ph="X", dur=(end_ns - _exact_ns(begin.ts)) / 1000)
