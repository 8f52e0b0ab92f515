"""The ops that code written by Inductor runs."""

import re
from typing import NamedTuple

import numpy as np

from opscope.trace.nesting import nearest_marked
from opscope.trace.records import REGION_PREFIX
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

_GENERATED = re.compile(r"(.*\bc[a-z2-7]{51}\.py)\(\d+\): (call|partition_\d+)$")


class GeneratedCalls(NamedTuple):
    """The outermost ops that one file ran for one compiled region."""

    file: str
    region: str
    rows: Array


def region_id(name: str) -> str | None:
    """Empty where torch does not number its regions."""
    return name.removeprefix(REGION_PREFIX).lstrip(": ") if name.startswith(REGION_PREFIX) else None


def generated_calls(trace: Trace) -> list[GeneratedCalls]:
    files = [match and match[1] for match in (_GENERATED.match(frame.name) for frame in trace.frames)]
    if not any(files):
        return []
    spans, forward = trace.spans, trace.tree.forward_op
    callers = np.array([frame.parent for frame in trace.frames], np.int32)
    inside = np.append(nearest_marked(callers, np.array(files, bool)), NONE)[spans.frame]
    rows = np.flatnonzero((inside != NONE) & (inside != np.append(inside, NONE)[spans.parent]))
    ids = [region_id(one.name) for one in trace.signatures]
    regions = nearest_marked(spans.parent, trace.per_signature(one is not None for one in ids))
    region = regions[np.where(forward[rows] != NONE, forward[rows], rows)]
    rows, signature = rows[region != NONE], spans.signature[region[region != NONE]]
    keys = inside[rows].astype(np.int64) << 32 | signature
    order = np.argsort(keys, kind="stable")
    distinct, first = np.unique(keys[order], return_index=True)
    return [
        GeneratedCalls(str(files[key >> 32]), str(ids[key & 0xFFFFFFFF]), part)
        for key, part in zip(distinct.tolist(), np.split(rows[order], first[1:]), strict=False)
    ]
