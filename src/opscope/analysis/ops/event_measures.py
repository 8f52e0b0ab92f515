"""Computes an attribute of all events at once, so that sorting and totals need no object for each event.

Each array has the trace's spans first, then its allocations, then its Python calls.
"""

from collections.abc import Iterator

import numpy as np

from opscope.analysis.ops.averages import Average
from opscope.trace.records import HOST_MEMORY, MEMORY_NAME, OUT_OF_MEMORY_NAME
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


def _end_to_end(
    trace: Trace, spans: Array | int = 0, allocations: Array | int = 0, calls: Array | int = 0
) -> Array:
    parts = ((spans, trace.spans), (allocations, trace.allocations), (calls, trace.calls))
    return np.concatenate([np.broadcast_to(values, len(table)) for values, table in parts])


def _bytes_taken(trace: Trace, on_host: bool) -> Array:
    made = trace.allocations
    return np.where(~made.failed & (np.isin(made.device_type, HOST_MEMORY) == on_host), made.bytes, 0)


def _names_in_order(trace: Trace) -> Array:
    keys = [signature.key for signature in trace.signatures]
    functions = [frame.name for frame in trace.frames]
    names = sorted({*keys, *functions, MEMORY_NAME, OUT_OF_MEMORY_NAME})
    rank = {name: position for position, name in enumerate(names)}
    return _end_to_end(
        trace,
        spans=trace.per_signature((rank[key] for key in keys), np.int64),
        allocations=np.where(trace.allocations.failed, rank[OUT_OF_MEMORY_NAME], rank[MEMORY_NAME]),
        calls=np.array([rank[name] for name in functions], np.int64)[trace.calls.frame],
    )


def sort_keys(trace: Trace, attribute: str) -> Array | None:
    """Return integers that sort like the attribute, or None if the attribute cannot be computed from the columns."""
    tree = trace.tree
    calls = trace.calls
    match attribute:
        case "cpu_time_total" | "cpu_time":
            return _end_to_end(trace, tree.cpu_ns, calls=calls.end - calls.start)
        case "self_cpu_time_total":
            return _end_to_end(trace, tree.self_cpu_ns, calls=tree.self_call_ns)
        case "device_time_total" | "device_time":
            return _end_to_end(trace, tree.device_ns)
        case "self_device_time_total":
            return _end_to_end(trace, tree.self_device_ns)
        case "cpu_memory_usage":
            return _end_to_end(trace, tree.memory.host, _bytes_taken(trace, on_host=True))
        case "self_cpu_memory_usage":
            return _end_to_end(trace, tree.self_host_bytes, _bytes_taken(trace, on_host=True))
        case "device_memory_usage":
            return _end_to_end(trace, tree.memory.device, _bytes_taken(trace, on_host=False))
        case "self_device_memory_usage":
            return _end_to_end(trace, tree.self_device_bytes, _bytes_taken(trace, on_host=False))
        case "flops":
            return _end_to_end(trace, trace.per_signature((op.flops for op in trace.signatures), np.int64))
        case "count":
            return _end_to_end(trace)
        case "name" | "key":
            return _names_in_order(trace)
        case "start_ns":
            return _end_to_end(trace, trace.spans.start, trace.allocations.time, calls.start)
        case "end_ns":
            return _end_to_end(trace, trace.spans.end, trace.allocations.time, calls.end)
        case "id":
            return np.arange(len(trace))
    return None


def is_top_level(trace: Trace) -> Array:
    return _end_to_end(trace, trace.tree.parent == NONE, allocations=True, calls=True)


def allocation_sums(trace: Trace, rows: Array) -> Iterator[Average]:
    """Yield a row for the successful allocations and a row for the failed ones. The bytes leave out frees."""
    failed = trace.allocations.failed[rows]
    device_bytes = np.maximum(_bytes_taken(trace, on_host=False)[rows], 0)
    for name, chosen in ((MEMORY_NAME, ~failed), (OUT_OF_MEMORY_NAME, failed)):
        if count := int(chosen.sum()):
            taken = int(device_bytes[chosen].sum())
            yield Average(name, count, self_device_memory_usage=taken, use_device=trace.info.device)


def call_sums(trace: Trace) -> Iterator[Average]:
    """Yield a row for each call path, with its number of calls and their self time."""
    counts = np.bincount(trace.calls.frame).tolist()
    times = (np.bincount(trace.calls.frame, trace.tree.self_call_ns) / 1000).tolist()
    for frame, count, time in zip(trace.frames, counts, times, strict=False):
        if count:
            yield Average(frame.name, count, self_cpu_time_total=time, use_device=trace.info.device)
