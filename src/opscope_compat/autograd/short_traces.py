"""The rows of a trace of a few ops, in plain Python: NumPy's fixed costs alone would exceed torch's whole time."""

from collections import Counter
from typing import Any

from opscope.trace.records import HOST_MEMORY, MEMORY_NAME, EventKind, Signature
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace

_MOST_EVENTS = 64
_OUTSIDE_OPS = Signature(MEMORY_NAME)
Fields = dict[str, Any]


def is_short(trace: Trace) -> bool:
    """And plain: one thread's ops and labels, nested, with memory on the host."""
    spans, allocations = trace.spans, trace.allocations
    if len(spans) + len(allocations) > _MOST_EVENTS or trace.info.device or len(trace.tracks) > 1:
        return False
    if any(one.kind not in (EventKind.OP, EventKind.LABEL) for one in trace.signatures):
        return False
    if len(allocations) and (
        any(allocations.failed.tolist()) or not set(allocations.device_type.tolist()) <= set(HOST_MEMORY)
    ):
        return False
    return "is_async" not in spans.stored or not any(spans.is_async.tolist())


def summed(trace: Trace, by_shape: bool, by_overload: bool) -> list[tuple[int, bool, Fields]]:
    """Per row, in order: its first span, whether that is at the top, and its fields, in whole microseconds."""
    spans = trace.spans
    signatures = [trace.signatures[number] for number in spans.signature.tolist()]
    parents = spans.parent.tolist()
    intervals = list(zip(spans.start.tolist(), spans.end.tolist(), strict=True))
    allocations = _allocations(trace)
    children_of = Counter(parents)
    rows: dict[Any, tuple[int, int, bool, Fields]] = {}
    fields_of_span: list[Fields] = []
    for span, (signature, parent, (start, end)) in enumerate(
        zip(signatures, parents, intervals, strict=True)
    ):
        if parent != NONE and children_of[parent] == 1 and signatures[parent].key == signature.key:
            fields_of_span.append(
                fields_of_span[parent]
            )  # an only child of one name is folded into its parent
            continue
        identity = (
            signature.key,
            by_shape and str(signature.input_shapes),
            by_overload and signature.overload_name,
        )
        if identity not in rows:
            rows[identity] = (
                start // 1000 * 1000,
                span,
                parent == NONE,
                _empty(signature, by_shape, by_overload),
            )
        fields_of_span.append(fields := rows[identity][-1])
        time = end // 1000 - start // 1000
        memory = sum(nbytes for at, nbytes in allocations if start <= at <= end)
        _add(fields, time, memory, signature.flops)
        if parent != NONE:
            fields_of_span[parent]["self_cpu_time_total"] -= time
            fields_of_span[parent]["self_cpu_memory_usage"] -= memory
    for at, nbytes in allocations:
        if not any(start <= at <= end for start, end in intervals):
            if MEMORY_NAME not in rows:
                rows[MEMORY_NAME] = at, NONE, True, _empty(_OUTSIDE_OPS, by_shape, by_overload)
            _add(rows[MEMORY_NAME][-1], 0, nbytes, 0)
    return [row[1:] for row in sorted(rows.values(), key=lambda row: row[0])]


def _allocations(trace: Trace) -> list[tuple[int, int]]:
    if not len(trace.allocations):
        return []
    return sorted(zip(trace.allocations.time.tolist(), trace.allocations.bytes.tolist(), strict=True))


def _empty(signature: Signature, by_shape: bool, by_overload: bool) -> Fields:
    return {
        "key": signature.key,
        "scope": signature.scope,
        "is_user_annotation": signature.is_user_annotation,
        "input_shapes": signature.input_shapes if by_shape else "",
        "overload_name": signature.overload_name if by_overload else "",
        "stack": [],
        "node_id": -1,
        "use_device": None,
        "count": 0,
        "flops": 0,
        "cpu_time_total": 0,
        "self_cpu_time_total": 0,
        "cpu_memory_usage": 0,
        "self_cpu_memory_usage": 0,
    }


def _add(fields: Fields, time: int, memory: int, flops: int) -> None:
    fields["count"] += 1
    fields["flops"] += flops
    fields["cpu_time_total"] += time
    fields["self_cpu_time_total"] += time
    fields["cpu_memory_usage"] += memory
    fields["self_cpu_memory_usage"] += memory
