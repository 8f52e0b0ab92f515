"""Turns batches of a trace's events into columns, with next to no Python code run per event.

What an event means may depend on entries at the end of the file, so that is decided afterwards.
"""

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import compress, repeat
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np

from opscope.formats.chrome.arguments import Arguments
from opscope.formats.chrome.events import Args, Event, Ids, as_texts, clear_ids, parse_args, with_all_ids
from opscope.trace.numbering import Numbering
from opscope.trace.records import MEMORY_NAME, OUT_OF_MEMORY_NAME
from opscope.trace.tables import NONE, Allocations, Array

LATEST_NS = 4 * 10**18
"""Of a time or its base. With a duration, their sum fits 64 bits."""
_LONGEST_NS = 10**18
_FIRST_NAMED_ID = 1 << 52
_ALLOCATION_COLUMNS = ("total_reserved", "total_allocated", "bytes", "address", "device_index", "device_type")
LaneId = tuple[int | str, int | str]


class Head(NamedTuple):
    """What many events have in common."""

    ph: str
    cat: str | None
    name: str
    pid: int | str
    tid: int | str
    bp: str | None
    s: str | None

    @property
    def lane_id(self) -> LaneId:
        """Early Kinetos write one thread's number now as text, now as a number."""
        return as_number(self.pid), as_number(self.tid)


def as_number(name: int | str) -> int | str:
    return int(name) if isinstance(name, str) and name.isdecimal() and len(name) < 19 else name


class Sink(IntEnum):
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


class _Heads(dict[tuple[Any, ...], int]):
    """Gives a head's number and its sink in one integer."""

    def __missing__(self, key: tuple[Any, ...]) -> int:
        self[key] = code = len(self) * len(Sink) + sink_of(Head(*key))
        return code


class Growing:
    """Columns that grow in place. One that has only its default so far takes no memory."""

    def __init__(self, **defaults: int) -> None:
        """Of the columns that may be left out."""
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
                self._data[name] = bytearray(
                    np.full(self._length, self._defaults.get(name, 0), values.dtype).data
                )
                self._dtypes[name] = values.dtype
            self._data[name] += values.data
        self._length += count

    def take_all(self) -> dict[str, Array]:
        return {name: np.frombuffer(self._data.pop(name), self._dtypes[name]) for name in list(self._data)}


def _exact_ns(microseconds: float | str) -> int:
    """From text too, which Ascend writes because a float has too few digits."""
    try:
        whole, _, fraction = str(microseconds).strip().partition(".")
        if whole.isdecimal() and (fraction.isdecimal() or not fraction):
            return min(int(whole) * 1000 + (int(fraction[:4].ljust(4, "0")) + 5) // 10, LATEST_NS)
        return max(-LATEST_NS, min(round(float(microseconds) * 1000), LATEST_NS))
    except (ValueError, OverflowError):
        return LATEST_NS


def _nanoseconds(microseconds: list[Any]) -> Array:
    """LATEST_NS stands for what is no time."""
    try:
        values = _packed(microseconds, np.float64)
    except struct.error:  # some are text
        return np.fromiter(map(_exact_ns, microseconds), np.int64, len(microseconds))
    values = np.where(np.abs(values) < LATEST_NS / 1000, values, LATEST_NS / 1000)
    whole = np.floor(values)  # multiplying the whole float would lose its last digits
    found: Array = whole.astype(np.int64) * 1000 + np.floor((values - whole) * 1000 + 0.5).astype(np.int64)
    return found


def _packed(values: Sequence[float], dtype: Any) -> Array:
    """`struct` converts numbers several times sooner than NumPy does."""
    return np.frombuffer(struct.Struct(f"{len(values)}{np.dtype(dtype).char}").pack(*values), dtype)


def _common_ids(all_args: Sequence[Args]) -> dict[str, Array]:
    return {
        "record_id": _packed([one.record_id for one in all_args], np.int64),
        "sequence": _packed([one.sequence for one in all_args], np.int64),
        "forward_thread": _packed([one.forward_thread for one in all_args], np.int32),
        "external_id": _packed([one.external_id for one in all_args], np.int64),
    }


def _rarer_ids(all_args: Sequence[Ids]) -> dict[str, Array]:
    return {
        "correlation": _packed([one.correlation for one in all_args], np.int64),
        "device_ns": _packed([one.device_ns for one in all_args], np.int64),
        "old_external_id": _packed([one.old_external_id for one in all_args], np.int64),
    }


def _optional_column(all_args: Sequence[Args], name: str, dtype: Any, default: int = 0) -> Array:
    values = map(getattr, all_args, repeat(name), repeat(None))
    return np.array([default if value is None else value for value in values], dtype)


class _Rows(NamedTuple):
    events: list[Event]
    head: Array
    start: Array
    end: Array

    def only(self, chosen: Array) -> "_Rows":
        if chosen.all():
            return self
        events = list(compress(self.events, chosen.tolist()))
        return _Rows(events, self.head[chosen], self.start[chosen], self.end[chosen])

    @property
    def args(self) -> list[Args]:
        return [event.args for event in self.events]


class Columns:
    def __init__(self) -> None:
        self.texts: Numbering[str] = Numbering()
        self.arguments = Arguments(self.texts)
        zeros = ("record_id", "forward_thread", "external_id", "correlation", "device_ns", "arguments")
        self.spans = Growing(sequence=-1, **dict.fromkeys(zeros, 0))
        self.calls, self.allocations, self.marks = Growing(), Growing(), Growing(args=NONE)
        self.metadata: dict[tuple[str, LaneId], dict[str, Any]] = {}
        self.invalid = 0
        self._heads = _Heads()
        self._named_ids: Numbering[str] = Numbering()
        self._begun: dict[LaneId, list[Event]] = defaultdict(list)
        self._latest_ns = -LATEST_NS

    def heads(self) -> list[Head]:
        return [Head(*key) for key in self._heads]

    def read(self, batches: Iterable[list[Event]]) -> None:
        for batch in batches:
            self._add(batch)
        unended = [event for begun in self._begun.values() for event in begun]
        self._add([_ended(event, self._latest_ns) for event in unended])

    def _add(self, events: list[Event]) -> None:
        code_of = self._heads.__getitem__  # a subclass of dict is slower to subscript
        codes = [code_of((one.ph, one.cat, one.name, one.pid, one.tid, one.bp, one.s)) for one in events]
        head, sink = np.divmod(_packed(codes, np.int32), len(Sink))
        start, length = _nanoseconds([one.ts for one in events]), _nanoseconds([one.dur for one in events])
        has_time = (np.abs(start) < LATEST_NS) & (length < _LONGEST_NS)
        sink[~has_time & (sink != Sink.METADATA) & (sink != Sink.EMPTY)] = Sink.INVALID
        rows = _Rows(events, head.astype(np.int32), start, start + np.maximum(length, 0))
        self._latest_ns = int(rows.end[has_time].max(initial=self._latest_ns))
        self.invalid += int((sink == Sink.INVALID).sum())
        adders = {
            Sink.SPAN: self._add_spans,
            Sink.CALL: self._add_calls,
            Sink.ALLOCATION: self._add_allocations,
            Sink.MARK: self._add_marks,
            Sink.METADATA: self._add_metadata,
            Sink.BEGIN_OR_END: self._pair,
        }
        for number, add in adders.items():
            if (chosen := sink == number).any():
                add(rows.only(chosen))

    def _add_spans(self, rows: _Rows) -> None:
        all_args = rows.args
        columns = _common_ids(all_args)
        if (kinds := set(map(type, all_args))) != {Args}:
            ids = with_all_ids(all_args) if Args in kinds else cast(list[Ids], all_args)
            columns |= _rarer_ids(ids)
            blank = Ids()
            clear_ids(
                ids, [name for name, values in columns.items() if (values == getattr(blank, name)).all()]
            )
            columns["external_id"] = np.maximum(columns["external_id"], columns.pop("old_external_id"))
            columns["arguments"] = _packed(list(map(self.arguments.__getitem__, as_texts(ids))), np.int32)
        self.spans.add(head=rows.head, start=rows.start, end=rows.end, **columns)

    def _add_calls(self, rows: _Rows) -> None:
        all_args = rows.args
        early, late = (
            _optional_column(all_args, name, np.int64).clip(0, _LONGEST_NS // 10)
            for name in ("cut_start", "cut_end")
        )
        self.calls.add(head=rows.head, start=rows.start - early, end=rows.end + late)

    def _add_allocations(self, rows: _Rows) -> None:
        all_args, schema = rows.args, Allocations.schema()
        columns = {
            name: _optional_column(all_args, name, schema[name].dtype, schema[name].default)
            for name in _ALLOCATION_COLUMNS
        }
        self.allocations.add(head=rows.head, time=rows.start, **columns)

    def _add_marks(self, rows: _Rows) -> None:
        ids = [one if type(one) is int else self._id_of(one) for one in map(attrgetter("id"), rows.events)]
        texts = as_texts(rows.args)
        numbers = {text: self.arguments.text_of(parse_args(text)) for text in dict.fromkeys(texts)}
        args = np.fromiter(map(numbers.__getitem__, texts), np.int32, len(texts))
        self.marks.add(head=rows.head, time=rows.start, id=np.array(ids, np.int64), args=args)

    def _id_of(self, name: str | None) -> int:
        if name is None:
            return NONE
        number = as_number(name)
        return number if isinstance(number, int) else _FIRST_NAMED_ID + self._named_ids[name]

    def _add_metadata(self, rows: _Rows) -> None:
        for event, text in zip(rows.events, as_texts(rows.args), strict=True):
            self.metadata[event.name, (as_number(event.pid), as_number(event.tid))] = parse_args(text)

    def _pair(self, rows: _Rows) -> None:
        whole = []
        for event, time in zip(rows.events, rows.start.tolist(), strict=True):
            begun = self._begun[as_number(event.pid), as_number(event.tid)]
            if event.ph == "B":
                begun.append(event)
            elif begun:
                whole.append(_ended(begun.pop(), time))
        self._add(whole)


def _ended(begin: Event, end_ns: int) -> Event:
    begin.ph, begin.dur = "X", (end_ns - _exact_ns(begin.ts)) / 1000
    return begin
