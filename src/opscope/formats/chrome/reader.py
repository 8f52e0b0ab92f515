"""Reads the Chrome traces that Kineto, the legacy profiler, Ascend's profiler and opscope write."""

import io
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np

from opscope.errors import FormatError
from opscope.formats.chrome.columns import LATEST_NS, Columns, Head, LaneId, Sink, as_number, sink_of
from opscope.formats.chrome.dialects import Dialect, Lane
from opscope.formats.chrome.frames import with_call_stacks, with_python_calls
from opscope.formats.chrome.json_stream import Document
from opscope.formats.chrome.links import links
from opscope.trace.contents import INFO_FLAGS, MOST_RANKS, TraceInfo
from opscope.trace.context import Context
from opscope.trace.numbering import Numbering
from opscope.trace.records import OUT_OF_MEMORY_NAME, EventKind, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Marks, Spans
from opscope.trace.trace import Trace, nested
from opscope.utils.files import MAX_BYTES

LANE_OF = "lane of"
"""In an export's name for a thread: it only takes what would overlap on that other one."""

_NOT_METADATA = {
    "traceEvents",
    "traceName",
    "schemaVersion",
    "displayTimeUnit",
    "baseTimeNanoseconds",
    "opscope",
    "host_name",
    "device_records_lost",
    "left_out",
    "written_by",
    *INFO_FLAGS,
}
_FROM_JSON = "Kineto JSON"
_Time = Annotated[int, msgspec.Meta(ge=-LATEST_NS, le=LATEST_NS)]
_Rank = Annotated[int, msgspec.Meta(ge=0, le=MOST_RANKS)]


def _member(members: dict[str, Any], name: str, kind: Any, default: Any = None) -> Any:
    try:
        return msgspec.convert(members[name], kind, strict=False)
    except (KeyError, msgspec.ValidationError, UnicodeError):
        return default


def _distinct(keys: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, which would sort."""
    if keys.max(initial=0) > len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.bincount(keys) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present, dtype=np.int32) - 1)[keys]


class _Reader:
    def __init__(self, columns: Columns, head: dict[str, Any]) -> None:
        self._columns, self._heads = columns, columns.heads()
        self._base_ns = _member(head, "baseTimeNanoseconds", _Time, 0)
        own = _member(head, "opscope", dict, {})
        said = {
            "was_recorded": own.get("profiler", _FROM_JSON) != _FROM_JSON,
            "device": _member(own, "device", str),
        }
        self.dialect = Dialect([one for one in self._heads if one.ph == "X"], columns.metadata, said)
        self._lane_ids: Numbering[LaneId] = Numbering()
        unplaced = (Sink.METADATA, Sink.BEGIN_OR_END, Sink.EMPTY, Sink.INVALID)
        self._track_of_head = self._per_head(
            0 if sink_of(one) in unplaced else self._track(one.lane_id) for one in self._heads
        )

    def _per_head(self, values: Iterable[int]) -> Array:
        return np.fromiter(values, np.int32, len(self._heads))

    def _thread_facts(self, lane_id: LaneId) -> dict[str, Any]:
        return self._columns.metadata.get(("thread_name", lane_id), {})

    def _track(self, lane_id: LaneId) -> int:
        pid, tid = lane_id
        return self._lane_ids[pid, as_number(_member(self._thread_facts(lane_id), LANE_OF, int | str, tid))]

    def _placed(self, columns: dict[str, Array]) -> dict[str, Array]:
        for name in columns.keys() & {"start", "end", "time"}:
            columns[name] += self._base_ns
        return columns | {"track": self._track_of_head[columns["head"]]} if columns else {}

    def trace(self) -> Trace:
        marks, spans = self._marks(), self._placed(self._columns.spans.take_all())
        trace = Trace(
            allocations=self._allocations(),
            marks=marks,
            tracks=self._tracks(),
            texts=list(self._columns.texts),
        )
        trace = self._with_spans(trace, spans) if spans else trace
        if calls := self._placed(self._columns.calls.take_all()):
            calls["frame"] = calls.pop("head")
            return with_python_calls(trace, Calls(calls), [one.name for one in self._heads])
        return with_call_stacks(trace, list(self._columns.arguments.stacks))

    def _tracks(self) -> list[Track]:
        tracks = []
        for pid, tid in self._lane_ids:
            said = self._thread_facts((pid, tid))
            number = tid if isinstance(tid, int) and abs(tid) < LATEST_NS else 0
            tracks.append(Track(pid, tid, _member(said, "thread", _Time, number), str(said.get("name", ""))))
        return tracks

    def _allocations(self) -> Allocations:
        columns = self._placed(self._columns.allocations.take_all())
        if columns:
            columns["failed"] = self._per_head(one.name == OUT_OF_MEMORY_NAME for one in self._heads)[
                columns.pop("head")
            ]
        return Allocations(columns)

    def _marks(self) -> Marks:
        def text_of(head: Head) -> int:
            members = {name: getattr(head, name) for name in ("cat", "name", "bp", "s")}
            return texts[json.dumps({name: value for name, value in members.items() if value is not None})]

        texts, columns = self._columns.texts, self._placed(self._columns.marks.take_all())
        if columns:
            heads = [one if sink_of(one) is Sink.MARK else None for one in self._heads]
            columns["phase"] = self._per_head(ord(one.ph) if one else 0 for one in heads)[columns["head"]]
            columns["head"] = self._per_head(text_of(one) if one else 0 for one in heads)[columns["head"]]
        said = {key: args for key, args in self._columns.metadata.items() if key[0] != "thread_name"}
        names = {
            "phase": [ord("M")] * len(said),
            "head": [texts[json.dumps({"name": name})] for name, _ in said],
            "track": [self._track(lane_id) for _, lane_id in said],
            "args": [self._columns.arguments.text_of(args) for args in said.values()],
        }
        return Marks(columns).followed_by(Marks(names)) if said else Marks(columns)

    def _with_spans(self, trace: Trace, columns: dict[str, Array]) -> Trace:
        head, arguments = columns.pop("head"), self._columns.arguments
        number = columns.pop("arguments", np.broadcast_to(np.int32(0), len(head)))
        is_timed_by_events = self._add_legacy_times(columns, head)
        signatures, columns["signature"] = self._signatures(
            head, number, columns.get("forward_thread"), is_timed_by_events
        )
        del head
        for name, fact in (("values", "values"), ("args", "args"), ("frame", "stack")):
            if ((facts := arguments.column(fact)) != NONE).any():
                columns[name] = facts[number]
        is_loose = np.array([one.kind is EventKind.DEVICE or one.is_uncounted for one in signatures])
        is_async = is_loose[columns["signature"]] | (arguments.column("is_async") > 0)[number]
        if is_async.any():
            columns["is_async"] = is_async
        external_id, earlier = columns.pop("external_id", None), columns.get("link")
        link = links(replace(trace, spans=Spans(columns), signatures=signatures), external_id)
        if link is not None:
            columns["link"] = link if earlier is None else np.where(earlier == NONE, link, earlier)
        del external_id, number
        return replace(trace, spans=nested(Spans(columns)), signatures=signatures)

    def _add_legacy_times(self, columns: dict[str, Array], head: Array) -> Array:
        """Returns the ops that are timed by CUDA events, and the entries that say so.

        The old profiler writes such an entry right after its op, and under its name.
        """
        is_timed: Array = columns["device_ns"] > 0 if "device_ns" in columns else np.zeros(len(head), bool)
        is_on_lane = self._per_head(self.dialect.lane(one) is Lane.LEGACY for one in self._heads) > 0
        if not is_on_lane.any():
            return is_timed
        names: Numbering[str] = Numbering()
        name, is_on_lane = self._per_head(names[one.name] for one in self._heads)[head], is_on_lane[head]
        op = np.maximum.accumulate(np.where(is_on_lane, NONE, np.arange(len(head))))
        is_time = is_on_lane & (op != NONE) & (name == name[op])
        columns["link"] = np.where(is_on_lane, op, NONE)
        if not is_timed.any():  # else it is our export of such a file
            lengths = (columns["end"] - columns["start"])[is_time]
            columns["device_ns"] = np.bincount(op[is_time], lengths, len(head)).astype(np.int64)
        found: Array = is_time | (columns["device_ns"] > 0)
        return found

    def _signatures(
        self, head: Array, number: Array, forward_thread: Array | None, is_timed_by_events: Array
    ) -> tuple[list[Signature], Array]:
        inputs = list(self._columns.arguments.inputs)
        keys = (head.astype(np.int64) * len(inputs) + self._columns.arguments.column("inputs")[number]) * 4
        keys += is_timed_by_events
        if forward_thread is not None:
            keys[forward_thread > 0] += 2
        distinct, position = _distinct(keys)
        signatures: Numbering[Signature] = Numbering()
        numbers = []
        for key in distinct.tolist():
            its_head, its_inputs = divmod(key // 4, len(inputs))
            found = self.dialect.signature(
                self._heads[its_head], inputs[its_inputs], bool(key & 2), bool(key & 1)
            )
            numbers.append(signatures[found])
        return list(signatures), np.array(numbers, np.int32)[position]


def _info(document: Document, trace: Trace, device: str) -> TraceInfo:
    head, spans, calls, allocations = document.head, trace.spans, trace.calls, trace.allocations
    own, ranks = _member(head, "opscope", dict, {}), _member(head, "distributedInfo", dict, {})
    starts = [int(times.min()) for times in (spans.start, allocations.time, calls.start) if len(times)]
    ends = [int(times.max()) for times in (spans.end, allocations.time, calls.end) if len(times)]
    found = {
        "record_shapes": any(signature.dims for signature in trace.signatures),
        "profile_memory": len(allocations) > 0,
        "with_stack": len(trace.frames) > 0,
    }
    flags: dict[str, Any] = {flag: bool(head.get(flag) or found.get(flag)) for flag in INFO_FLAGS}
    has_device = any(signature.device_type or signature.timed_by_events for signature in trace.signatures)
    return TraceInfo(
        profiler=_member(own, "profiler", str, _FROM_JSON),
        start_ns=_member(own, "start_ns", _Time, min(starts, default=0)),
        end_ns=_member(own, "end_ns", _Time, max(ends, default=0)),
        device=device if has_device else None,
        device_is_partial="device_records_lost" in head,
        device_records_lost=_member(head, "device_records_lost", _Time, 0),
        left_out=(*_member(head, "left_out", list[str], ()), *document.damage.in_words()),
        repaired_events=document.damage.repaired,
        from_json=True,
        host=str(head.get("host_name", "")),
        rank=_member(ranks, "rank", _Rank),
        world_size=_member(ranks, "world_size", _Rank),
        metadata={key: value for key, value in head.items() if key not in _NOT_METADATA},
        context=_member(own, "context", Context, Context()),
        **flags,
    )


def read(
    file: io.BufferedIOBase,
    max_bytes: int = MAX_BYTES,
    *,
    allow_truncated: bool = False,
    on_read: Callable[[], object] = lambda: None,
) -> Trace:
    document, columns = Document(file, max_bytes, on_read), Columns()
    try:
        columns.read(document.batches())
    except RecursionError:
        raise FormatError("an event's arguments are nested too deeply") from None
    document.damage.lost += columns.invalid
    if document.damage.is_cut_off and not allow_truncated:
        raise FormatError(
            "it is truncated, as a killed job leaves it; to read what there is, pass --allow-truncated or "
            "allow_truncated=True"
        )
    reader = _Reader(columns, document.head)
    trace = reader.trace()
    if document.damage.lost and not len(trace):
        raise FormatError("it is JSON, but an entry is not a trace event, and no other is one")
    return replace(trace, info=_info(document, trace, reader.dialect.device))


def parse(text: bytes | bytearray) -> Trace:
    return read(io.BytesIO(text))
