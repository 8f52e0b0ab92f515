"""Finds the op that caused each runtime call and each piece of a device's work in a JSON trace."""

import numpy as np

from opscope.trace.marks import flow_pairs, same_moments
from opscope.trace.nesting import enclosing
from opscope.trace.records import LAUNCH_CATEGORIES, EventKind
from opscope.trace.tables import NONE, Array, positions_in
from opscope.trace.trace import Trace


def _op_around(trace: Trace, is_op: Array, times: Array, tracks: Array) -> Array:
    """As in torch.profiler, a label launches nothing."""
    is_label = trace.per_signature(one.kind is EventKind.LABEL for one in trace.signatures)
    spans, rows = trace.spans, np.flatnonzero(is_op & ~is_label)
    return np.append(rows, NONE)[
        enclosing(spans.start[rows], spans.end[rows], spans.track[rows], times, tracks)
    ]


def _first_found(*candidates: Array) -> Array:
    found = candidates[0]
    for later in candidates[1:]:
        found = np.where(found == NONE, later, found)
    return found


def links(trace: Trace, external_id: Array | None) -> Array | None:
    """For spans in any order: by external id, else the op around the launch, else the launch, else by an arrow."""
    spans, signatures = trace.spans, trace.signatures
    is_op = trace.per_signature(one.category in ("cpu_op", "user_annotation") for one in signatures)
    is_launch = trace.per_signature(one.category in LAUNCH_CATEGORIES for one in signatures)
    is_on_device = trace.per_signature(one.kind is EventKind.DEVICE for one in signatures)
    correlation = spans.correlation
    has_an_id = (correlation > 0) | (False if external_id is None else external_id > 0)
    rows = np.flatnonzero(~is_op & (has_an_id | is_launch | is_on_device))
    if not len(rows):
        return None
    named = np.full(len(rows), NONE)
    if external_id is not None:
        # Older traces repeat the correlation as the external id, where it names no op.
        wanted = np.where(external_id[rows] == correlation[rows], 0, external_id[rows])
        named = positions_in(np.where(is_op, external_id, 0), wanted)
    launch = np.where(
        is_launch[rows], rows, positions_in(np.where(is_launch, correlation, 0), correlation[rows])
    )
    around = np.full(len(rows), NONE)
    if (is_open := (named == NONE) & (launch != NONE)).any():
        around[is_open] = _op_around(trace, is_op, spans.start[launch[is_open]], spans.track[launch[is_open]])
    link = np.full(len(spans), NONE, np.int32)
    link[rows] = _first_found(named, around, np.where(launch == rows, NONE, launch))
    if len(trace.marks) and len(left := np.flatnonzero(is_on_device & (link == NONE) & (correlation == 0))):
        link[left] = _by_arrows(trace, is_op, left)
    return link


def _by_arrows(trace: Trace, is_op: Array, rows: Array) -> Array:
    marks = trace.marks
    sources, targets = flow_pairs(trace)
    causes = _op_around(trace, is_op, marks.time[sources], marks.track[sources])
    targets, causes = targets[causes != NONE], causes[causes != NONE]
    found = same_moments(
        marks.track[targets], marks.time[targets], trace.spans.track[rows], trace.spans.start[rows]
    )
    return np.append(causes, NONE)[found]
