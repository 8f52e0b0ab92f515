"""The `ProfilerStep#N` labels of a trace."""

from dataclasses import replace

import numpy as np

from opscope.trace.records import STEP_PREFIX, EventKind
from opscope.trace.tables import Array
from opscope.trace.trace import Trace, nested


def step_rows(trace: Trace) -> dict[int, int]:
    """From each step's number to its row in the spans, in order of time."""
    numbers = [
        int(one.name.removeprefix(STEP_PREFIX))
        if one.kind in (EventKind.LABEL, EventKind.OP)
        and one.name.startswith(STEP_PREFIX)
        and one.name.removeprefix(STEP_PREFIX).isdecimal()
        else -1
        for one in trace.signatures
    ]
    number = trace.per_signature(numbers, np.int64)
    rows = np.flatnonzero(number >= 0)
    rows = rows[np.argsort(trace.spans.start[rows], kind="stable")]
    return dict(zip(number[rows].tolist(), rows.tolist(), strict=True))


def uncrossed(trace: Trace) -> Trace:
    """Takes the steps out of the tree if one ends inside another range, where both would claim the same time."""
    spans = trace.spans
    if "is_async" not in spans.stored:  # every range ended in order
        return trace
    steps = np.array(list(step_rows(trace).values()), np.intp)
    others = ~spans.is_async & np.isin(spans.track, spans.track[steps])
    others[steps] = False
    starts, ends = spans.start[others], spans.end[others]

    def is_in_a_step(times: Array) -> Array:
        """Which, counted from 1; else 0."""
        begun = spans.start[steps].searchsorted(times)
        return np.where(times <= np.append(spans.end[steps], 0)[begun - 1], begun, 0)

    if (is_in_a_step(starts) == is_in_a_step(ends)).all():
        return trace
    is_async = spans.is_async.copy()
    is_async[steps] = True
    return replace(trace, spans=nested(spans.with_columns(is_async=is_async)))
