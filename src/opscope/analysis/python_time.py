"""Time in Python functions."""

import numpy as np

from opscope.analysis.averages import Average
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import EventKind
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


def outermost_ops(trace: Trace) -> Array:
    """The rows of the ops that are inside no other op."""
    spans = trace.spans
    is_op = trace.per_signature(one.kind is EventKind.OP for one in trace.signatures) & ~spans.is_async
    return np.flatnonzero(
        is_op & (np.append(nearest_marked(spans.parent, is_op), NONE)[spans.parent] == NONE)
    )


def own_ns_per_frame(trace: Trace) -> Array:
    """Each call path's time outside the calls that it made and the ops that it ran."""
    spans, frames, ops = trace.spans, len(trace.frames), outermost_ops(trace)
    in_ops = np.bincount(spans.frame[ops] + 1, spans.end[ops] - spans.start[ops], frames + 1)[1:]
    own: Array = np.maximum(np.bincount(trace.calls.frame, trace.tree.self_call_ns, frames) - in_ops, 0)
    return own


def function_rows(trace: Trace) -> list[Average]:
    """A row for each function, as torch.profiler has them."""
    calls, frames = trace.calls, len(trace.frames)
    counts = np.bincount(calls.frame, minlength=frames).tolist()
    totals = (np.bincount(calls.frame, calls.end - calls.start, frames) / 1000).tolist()
    rows: dict[str, Average] = {}
    for frame, count, total, own in zip(
        trace.frames, counts, totals, own_ns_per_frame(trace).tolist(), strict=True
    ):
        if count:
            row = rows.setdefault(
                frame.name, Average(frame.name, use_device=trace.info.device, kind=EventKind.PYTHON_CALL)
            )
            row.count += count
            row.cpu_time_total += total
            row.self_cpu_time_total += own / 1000
    return list(rows.values())
