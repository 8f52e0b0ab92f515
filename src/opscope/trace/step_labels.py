"""The `ProfilerStep#N` labels of a trace."""

import re
from dataclasses import replace

import numpy as np

from opscope.trace.records import STEP_PREFIX, EventKind
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace, nested

_STEP_NAME = re.compile(rf"{STEP_PREFIX}(\d+)")


def step_rows(trace: Trace) -> dict[int, int]:
    """Map each step's number to its row in the spans, in order of time."""
    matches = (
        signature.kind in (EventKind.LABEL, EventKind.OP) and _STEP_NAME.fullmatch(signature.name)
        for signature in trace.signatures
    )
    number = trace.per_signature((int(match[1]) if match else NONE for match in matches), np.int64)
    rows = np.flatnonzero(number != NONE)
    rows = rows[np.argsort(trace.spans.start[rows], kind="stable")]
    return dict(zip(number[rows].tolist(), rows.tolist(), strict=True))


def uncrossed(trace: Trace) -> Trace:
    """Take the steps out of the tree if one ends inside another range, since both would count the same time."""
    spans = trace.spans
    if "is_async" not in spans.stored:  # Every range ended in order.
        return trace
    steps = np.array(list(step_rows(trace).values()), np.intp)
    others = ~spans.is_async & np.isin(spans.track, spans.track[steps])
    others[steps] = False

    def step_at(times: Array) -> Array:
        """Return the step that contains each time, counted from 1, or 0 if none does."""
        begun = spans.start[steps].searchsorted(times)
        return np.where(times <= np.append(spans.end[steps], 0)[begun - 1], begun, 0)

    if (step_at(spans.start[others]) == step_at(spans.end[others])).all():
        return trace
    is_async = spans.is_async.copy()
    is_async[steps] = True
    return replace(trace, spans=nested(spans.with_columns(is_async=is_async)))
