"""Finds the op that caused each runtime call and each device activity in a JSON trace."""

import numpy as np

from opscope.trace.marks import flow_pairs, same_moments
from opscope.trace.nesting import enclosing
from opscope.trace.records import LAUNCH_CATEGORIES, OP_CATEGORIES, EventKind
from opscope.trace.tables import NONE, Array, look_up, positions_in
from opscope.trace.trace import Trace


def _op_around(trace: Trace, times: Array, tracks: Array) -> Array:
    """Return the op that ran on each track at each time. As in torch.profiler, a label launches nothing."""
    spans = trace.spans
    ops = np.flatnonzero(trace.has_category("cpu_op"))
    return look_up(ops, enclosing(spans.start[ops], spans.end[ops], spans.track[ops], times, tracks))


def links(trace: Trace, external_id: Array | None) -> Array | None:
    """Return the `link` column for spans in any order, or None if no span needs a link.

    The first of these is used: the op with the same external id, the op around the launch, the launch, an arrow.
    """
    spans = trace.spans
    is_op = trace.has_category(*OP_CATEGORIES)
    is_launch = trace.has_category(*LAUNCH_CATEGORIES)
    is_on_device = trace.has_kind(EventKind.DEVICE)
    has_an_id = spans.correlation > 0
    if external_id is not None:
        has_an_id |= external_id > 0
    rows = np.flatnonzero(~is_op & (has_an_id | is_launch | is_on_device))
    if not len(rows):
        return None
    cause = np.full(len(rows), NONE)
    if external_id is not None:
        # Older traces repeat the correlation as the external id, which then names no op.
        wanted = np.where(external_id[rows] == spans.correlation[rows], 0, external_id[rows])
        cause = positions_in(np.where(is_op, external_id, 0), wanted)
    launch = positions_in(np.where(is_launch, spans.correlation, 0), spans.correlation[rows])
    launch = np.where(is_launch[rows], rows, launch)
    if (unknown := (cause == NONE) & (launch != NONE)).any():
        cause[unknown] = _op_around(trace, spans.start[launch[unknown]], spans.track[launch[unknown]])
    link = np.full(len(spans), NONE, np.int32)
    link[rows] = np.where((cause == NONE) & (launch != rows), launch, cause)
    unlinked = np.flatnonzero(is_on_device & (link == NONE) & (spans.correlation == 0))
    if len(trace.marks) and len(unlinked):
        link[unlinked] = _by_arrows(trace, unlinked)
    return link


def _by_arrows(trace: Trace, rows: Array) -> Array:
    """Return the op from which an arrow leads to each of the spans."""
    marks = trace.marks
    spans = trace.spans
    sources, targets = flow_pairs(trace)
    causes = _op_around(trace, marks.time[sources], marks.track[sources])
    targets = targets[causes != NONE]
    arrow = same_moments(marks.track[targets], marks.time[targets], spans.track[rows], spans.start[rows])
    return look_up(causes[causes != NONE], arrow)
