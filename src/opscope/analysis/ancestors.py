"""Searches upwards in the trees of spans and of stack frames."""

import numpy as np

from opscope.trace.nesting import nearest_marked
from opscope.trace.tables import NONE, Array, look_up
from opscope.trace.trace import Trace


def nearest_frame(trace: Trace, marked: Array | list[bool]) -> Array:
    """Return the innermost marked frame among each frame and its callers. An extra last element is for NONE."""
    callers = np.array([frame.parent for frame in trace.frames], np.int32)
    return np.append(nearest_marked(callers, np.asarray(marked, bool)), [NONE])


def enclosing_span(trace: Trace, marked: Array) -> Array:
    """Return the innermost marked span around each span, or NONE. A span does not enclose itself."""
    return look_up(nearest_marked(trace.spans.parent, marked), trace.spans.parent)
