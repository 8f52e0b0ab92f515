"""Finds the ops that Inductor's generated code runs."""

import re
from typing import NamedTuple

import numpy as np

from opscope.trace.nesting import nearest_marked
from opscope.trace.records import REGION_PREFIX
from opscope.trace.tables import NONE, Array, look_up
from opscope.trace.trace import Trace

_GENERATED = re.compile(r"(.*\bc[a-z2-7]{51}\.py)\(\d+\): (call|partition_\d+)$")


class GeneratedCalls(NamedTuple):
    """The outermost ops that one generated file ran for one compiled region."""

    file: str
    region: str
    rows: Array


def region_id(name: str) -> str | None:
    """Return the id in the name of a compiled region, or None for another name. Older torch gives an empty id."""
    return name.removeprefix(REGION_PREFIX).lstrip(": ") if name.startswith(REGION_PREFIX) else None


def generated_calls(trace: Trace) -> list[GeneratedCalls]:
    files = [match and match[1] for match in (_GENERATED.match(frame.name) for frame in trace.frames)]
    if not any(files):
        return []
    spans = trace.spans
    callers = np.array([frame.parent for frame in trace.frames], np.int32)
    generated_frame = look_up(nearest_marked(callers, np.array(files, bool)), spans.frame)
    is_outermost = generated_frame != look_up(generated_frame, spans.parent)
    rows = np.flatnonzero((generated_frame != NONE) & is_outermost)
    ids = [region_id(signature.name) for signature in trace.signatures]
    region_around = nearest_marked(spans.parent, trace.per_signature(id_ is not None for id_ in ids))
    forward_op = trace.tree.forward_op[rows]
    region = region_around[np.where(forward_op != NONE, forward_op, rows)]
    rows = rows[region != NONE]
    keys = generated_frame[rows].astype(np.int64) * len(ids) + spans.signature[region[region != NONE]]
    order = np.argsort(keys, kind="stable")
    distinct, first = np.unique(keys[order], return_index=True)
    return [
        GeneratedCalls(str(files[key // len(ids)]), str(ids[key % len(ids)]), part)
        for key, part in zip(distinct.tolist(), np.split(rows[order], first[1:]), strict=False)
    ]
