"""Reads the Chrome traces that Kineto, the legacy profiler and opscope write."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from math import floor
from typing import Any

import numpy as np
import orjson

from opscope.errors import FormatError
from opscope.trace.builder import TraceBuilder
from opscope.trace.identity import ClassId, InstanceId, ModuleInfo
from opscope.trace.nesting import enclosing
from opscope.trace.numbering import Numbering
from opscope.trace.records import (
    LAUNCH_CATEGORIES,
    MEMORY_NAME,
    OUT_OF_MEMORY_NAME,
    USER_SCOPE,
    DeviceType,
    EventKind,
    Frame,
    Signature,
    Track,
    as_tuples,
)
from opscope.trace.tables import NONE
from opscope.trace.trace import INFO_FLAGS, Trace, TraceInfo

_OPS = {None, "", "cpu_op", "Operator"}
_ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "Kernel", "Memcpy", "Memset"}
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
    *INFO_FLAGS,
}
_PLAIN_OP = {"External id", "Ev Idx", "Record function id", "Sequence number", "Fwd thread id"}
_FROM_JSON = "Kineto JSON"
_MODULE_PREFIX = "nn.Module: "
_NO_ARGS: dict[str, Any] = {}


def _nanoseconds(microseconds: Any) -> int:
    if type(microseconds) is int:
        return microseconds * 1000
    whole: int = floor(microseconds)  # multiplying the whole float would lose its last digits
    fraction: int = floor((microseconds - whole) * 1000 + 0.5)
    return whole * 1000 + fraction


@cache
def _number(text: str) -> Any:
    try:
        value = float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
        json.dumps(value)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None
    return value


class _Reader:
    def __init__(self, base_ns: int, on_device: set[str]) -> None:
        self._on_device = on_device
        self._base_ns = base_ns
        self._builder = TraceBuilder()
        self._signatures: dict[Any, int] = {}
        self._values: dict[Any, int] = {}
        self._places: Numbering[tuple[Any, Any]] = Numbering()
        self._thread_names: dict[tuple[Any, Any], dict[str, Any]] = {}
        self._begun: dict[tuple[Any, Any], list[dict[str, Any]]] = defaultdict(list)
        self._modules: Numbering[str] = Numbering()
        self._ops: dict[Any, int] = {}
        self._launches: dict[Any, int] = {}
        self._labels: set[int] = set()
        self._caused: list[tuple[int, Any, Any, bool]] = []

    def read(self, events: list[dict[str, Any]]) -> None:
        """Empties the list: each event is freed while it is in the cache, and its memory serves the columns."""
        events.reverse()
        while events:
            event = events.pop()
            phase = event["ph"] if event else None
            if phase == "X":
                self._span(event, event.get("dur", 0))
            elif phase in ("i", "I"):
                self._instant(event)
            elif phase == "B":
                self._begun[event.get("pid"), event.get("tid")].append(event)
            elif phase == "E" and (begun := self._begun[event.get("pid"), event.get("tid")]):
                self._span(begun[-1], event["ts"] - begun.pop()["ts"])
            elif phase == "M" and event.get("name") == "thread_name":
                self._thread_names[event.get("pid"), event.get("tid")] = event.get("args", {})

    def _instant(self, event: dict[str, Any]) -> None:
        if event.get("name") not in (MEMORY_NAME, OUT_OF_MEMORY_NAME):
            self._span({"cat": "instant"} | event, 0)
            return
        args = event.get("args", {})
        self._builder.add_allocation(
            time=self._base_ns + _nanoseconds(event["ts"]),
            track=self._places[event.get("pid", 0), event.get("tid", 0)],
            nbytes=int(args.get("Bytes", 0)),
            address=int(args.get("Addr", 0)),
            total_allocated=int(args.get("Total Allocated", 0)),
            total_reserved=int(args.get("Total Reserved", 0)),
            device_type=int(args.get("Device Type", 0)),
            device_index=int(args.get("Device Id", -1)),
            failed=event["name"] == OUT_OF_MEMORY_NAME,
        )

    def _span(self, event: dict[str, Any], duration: Any) -> None:
        builder, get = self._builder, event.get
        name, category, args = get("name", ""), get("cat"), get("args") or _NO_ARGS
        start = self._base_ns + _nanoseconds(event["ts"])
        end = start + _nanoseconds(duration) if duration > 0 else start
        track = self._places[get("pid", 0), get("tid", 0)]
        if category == "python_function":
            owner = self._modules[name] if name.startswith(_MODULE_PREFIX) else NONE
            builder.add_call(start=start, end=end, track=track, function=Frame(name, owner=owner))
            return
        row, external_id = len(builder.spans), args.get("External id") or args.get("external id")
        if category in _OPS or category == "user_annotation":
            self._ops[external_id] = row
            if category == "user_annotation":
                self._labels.add(row)
        elif category in LAUNCH_CATEGORIES:
            self._launches[args.get("correlation")] = row
            self._caused.append((row, external_id, args.get("correlation"), True))
        else:
            self._caused.append((row, external_id, args.get("correlation"), False))
        if record_id := args.get("Record function id"):
            builder.record_ids[row] = record_id
        sequence, forward_thread = args.get("Sequence number", -1), args.get("Fwd thread id", 0)
        key: tuple[Any, ...] = (name, category)
        values = text = NONE
        # The span of the recording itself is not time spent.
        is_async, device_ns, inputs = category in self._on_device or category == "Trace", 0, None
        if not _PLAIN_OP.issuperset(args):
            rest = {field: value for field, value in args.items() if field not in _PLAIN_OP}
            is_async, device_ns = bool(rest.pop("Async", is_async)), rest.pop("Device time ns", 0)
            inputs = [
                rest.pop(field, None)
                for field in ("Input Dims", "Input Strides", "Input type", "flops", "Scope", "Plug-in")
            ]
            key = (name, category, device_ns > 0, orjson.dumps(inputs))
            values = self._values_of(rest.pop("Concrete Inputs", ()))
            if type(rest.get("correlation")) is int and 0 < rest["correlation"] < 2**63:
                builder.correlations[row] = rest.pop("correlation")
            rest.pop("Call stack", None)  # the Python calls say the same
            text = builder.texts[orjson.dumps(rest).decode()] if rest else NONE
        signature = self._signatures.get(key)
        if signature is None:
            signature = self._signatures[key] = builder.signatures[
                _signature(name, category, inputs, device_ns > 0, category in self._on_device)
            ]
        builder.add_span(
            start=start,
            end=end,
            signature=signature,
            track=track,
            sequence=sequence,
            forward_thread=forward_thread,
            is_async=is_async,
            values=values,
            args=text,
            device_ns=device_ns,
        )

    def _values_of(self, texts: Iterable[str]) -> int:
        key = tuple(texts)
        if key not in self._values:
            numbers = [_number(text) if text else None for text in key]
            self._values[key] = self._builder.texts[json.dumps(numbers)] if any(key) else NONE
        return self._values[key]

    def _link(self) -> None:
        """Give each runtime call the op around it, and each kernel the op of its launch, or else the launch."""
        builder = self._builder
        self._ops.pop(None, None)
        self._launches.pop(None, None)
        around = {}
        if launches := [row for row, _, _, is_launch in self._caused if is_launch]:
            is_caused = {row for row, *_ in self._caused}
            rows = [row for row in range(len(builder.spans)) if row not in is_caused]
            ops, calls = builder.spans_at(rows), builder.spans_at(launches)
            found = enclosing(ops.start, ops.end, ops.track, calls.start, calls.track)
            around = dict(zip(launches, np.array([*rows, NONE])[found].tolist(), strict=True))
        for row, external_id, correlation, is_launch in self._caused:
            # Older traces repeat the correlation as the external id, where it names no op.
            named = self._ops.get(external_id, NONE) if external_id != correlation else NONE
            launch = row if is_launch else self._launches.get(correlation, NONE)
            op = NONE if around.get(launch) in self._labels else around.get(launch, NONE)
            cause = next((one for one in (named, op, launch) if one not in (NONE, row)), NONE)
            if cause != NONE:
                builder.links[row] = cause

    def finish(self, head: dict[str, Any]) -> Trace:
        builder = self._builder
        self._link()
        trace = builder.build(TraceInfo())
        tracks = []
        for pid, tid in self._places:
            said = self._thread_names.get((pid, tid), {})
            tracks.append(
                Track(
                    pid,
                    tid,
                    said.get("thread", tid if isinstance(tid, int) else 0),
                    str(said.get("name", "")),
                )
            )
        classes: Numbering[str] = Numbering()
        owners = []
        for name, number in self._modules.items():
            path = name.removeprefix(_MODULE_PREFIX)
            cls = path.rpartition("_")[0] or path
            owners.append(ModuleInfo(InstanceId(0, number), ClassId(0, classes[cls]), cls, path=path))
        return replace(trace, tracks=tracks, owners=owners, info=_info(head, trace))


def _signature(
    name: Any, category: Any, inputs: list[Any] | None, timed_by_events: bool, is_on_device: bool
) -> Signature:
    dims, strides, dtypes, flops, scope, is_plugin = inputs or [None] * 6
    described = (as_tuples(dims or ()), as_tuples(strides or ()), tuple(dtypes or ()), int(flops or 0))
    if is_plugin:
        return Signature(str(name), EventKind.PLUGIN, category)
    if category in _OPS or category == "user_annotation":
        scope = USER_SCOPE if category == "user_annotation" else scope or 0
        return Signature.of_scope(str(name), scope, *described, timed_by_events=timed_by_events)
    if is_on_device:
        return Signature(str(name), EventKind.DEVICE, category, device_type=DeviceType.CUDA.value)
    return Signature(
        str(name), EventKind.OP if category in LAUNCH_CATEGORIES else EventKind.OTHER, str(category)
    )


def _info(head: dict[str, Any], trace: Trace) -> TraceInfo:
    own, ranks = head.get("opscope", {}), head.get("distributedInfo") or {}
    starts = np.concatenate([trace.spans.start, trace.allocations.time, trace.calls.start])
    ends = np.concatenate([trace.spans.end, trace.allocations.time, trace.calls.end])
    found = {
        "record_shapes": any(signature.dims for signature in trace.signatures),
        "profile_memory": len(trace.allocations) > 0,
        "with_stack": len(trace.calls) > 0,
    }
    flags: dict[str, Any] = {flag: bool(head.get(flag) or found.get(flag)) for flag in INFO_FLAGS}
    has_device = any(signature.device_type or signature.timed_by_events for signature in trace.signatures)
    return TraceInfo(
        profiler=own.get("profiler", _FROM_JSON),
        start_ns=own.get("start_ns", int(starts.min()) if len(starts) else 0),
        end_ns=own.get("end_ns", int(ends.max(initial=0))),
        device="cuda" if has_device else None,
        device_is_partial="device_records_lost" in head,
        device_records_lost=int(head.get("device_records_lost", 0)),
        left_out=tuple(map(str, head.get("left_out", ()))),
        from_json=True,
        host=str(head.get("host_name", "")),
        rank=ranks.get("rank"),
        world_size=ranks.get("world_size"),
        metadata={key: value for key, value in head.items() if key not in _NOT_METADATA},
        **flags,
    )


def parse(text: bytes | bytearray) -> Trace:
    try:
        document = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise FormatError(f"its JSON is truncated or damaged ({error})") from None
    head: dict[str, Any] = {"traceEvents": document} if isinstance(document, list) else document
    if not isinstance(head.get("traceEvents"), list):
        raise FormatError("it is JSON, but not a trace: it has no list of traceEvents")
    try:
        # A recording counts synchronizations as device work, as torch.profiler does, and so does its export.
        was_recorded = head.get("opscope", {}).get("profiler", _FROM_JSON) != _FROM_JSON
        on_device = _ON_DEVICE | {"cuda_sync"} if was_recorded else _ON_DEVICE
        reader = _Reader(int(head.get("baseTimeNanoseconds", 0)), on_device)
        reader.read(head["traceEvents"])
        return reader.finish(head)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FormatError(
            f"it is JSON, but an entry is not a trace event ({type(error).__name__}: {error})"
        ) from None
