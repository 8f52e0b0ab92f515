"""Finds the ops that add a node to an autograd graph."""

import numpy as np

from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.tables import Array

KEPT_GRAPH = "A tensor that is kept holds its whole graph. Keep loss.item() or tensor.detach() instead."


def node_makers(timetable: Timetable) -> Array:
    """Return the main thread's forward ops that made a node.

    Each op has the number that the next node will get. So an op has made a node if the op after it has a higher one.
    """
    spans = timetable.spans
    rows = np.flatnonzero(
        (spans.sequence >= 0) & ~timetable.is_backward & (spans.track == timetable.main_track)
    )
    makers = rows[:-1][np.diff(spans.sequence[rows]) > 0]
    return makers.compress(~timetable.compiling.holds(spans.start[makers]))


def unused_nodes(timetable: Timetable) -> Array:
    """Return the forward ops whose node no backward pass runs."""
    spans = timetable.spans
    makers = node_makers(timetable)
    run = spans.sequence[timetable.rows(Meaning.BACKWARD)]
    is_unlinked = len(run) > 0 and run.max() < 0
    if (
        is_unlinked or timetable.trace.info.windows
    ):  # After `within`, the backward pass may have been cut out.
        return makers[:0]
    return makers[~np.isin(spans.sequence[makers], run)]
