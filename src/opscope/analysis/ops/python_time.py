"""Treats Python calls as ops, as torch.profiler does."""

from dataclasses import replace

import numpy as np

from opscope.trace.numbering import Numbering
from opscope.trace.records import Signature
from opscope.trace.tables import Spans
from opscope.trace.trace import Trace, nested


def with_calls_as_ops(trace: Trace) -> Trace:
    """Return the trace with a span for each Python call. The self time of an op or label then excludes its calls."""
    calls = trace.calls
    if not len(calls):
        return trace
    names: Numbering[str] = Numbering()
    signature = np.array([names[frame.name] for frame in trace.frames], np.int32) + len(trace.signatures)
    added = Spans(
        {"start": calls.start, "end": calls.end, "track": calls.track, "signature": signature[calls.frame]}
    )
    signatures = [*trace.signatures, *(Signature(name, category="python_function") for name in names)]
    return replace(trace, spans=nested(trace.spans.followed_by(added)), signatures=signatures)
