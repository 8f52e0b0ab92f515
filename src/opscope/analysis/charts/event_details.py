"""What the timeline tells about an op or a kernel: its shapes, its line and its module."""

from functools import cache
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.lines import module_classes
from opscope.analysis.account.steps import Steps
from opscope.analysis.attribution.call_paths import module_names, with_class
from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


class Details(NamedTuple):
    shapes: str = ""
    line: str = ""
    module: str = ""


def _signatures_with_shapes(trace: Trace, rows: Array) -> Array:
    """Without `record_shapes`, a profile with lines still has the shapes of a few ops."""
    signature = trace.spans.signature[rows]
    shapes = trace.shapes
    if not len(shapes):
        return signature
    order = np.argsort(shapes.time, kind="stable")
    closest = order.take(shapes.time[order].searchsorted(trace.spans.start[rows]), mode="clip")
    is_same = (shapes.time[closest] == trace.spans.start[rows]) & (
        shapes.track[closest] == trace.spans.track[rows]
    )
    return np.where(is_same, shapes.signature[closest], signature)


def details_of(steps: Steps, rows: Array) -> list[Details]:
    """A kernel has the details of the op that launched it, and a backward op has the line of its forward op."""
    trace = steps.timetable.trace
    if not len(rows):
        return []
    tree = trace.tree
    stacks = steps.account.stacks
    functions = stacks.functions
    is_launched = tree.on_device[rows] & (tree.link[rows] != NONE)
    ops = np.where(is_launched, tree.link[rows], rows)
    frames = stacks.of_spans[ops]
    frames[is_launched] = stacks.of_work(rows[is_launched])
    owners = np.full(len(rows), NONE)
    if trace.owners:
        forward = tree.forward_op[ops] if len(steps.timetable.backward) else ops
        owners = tree.module_of_frame[trace.spans.frame[np.where(forward == NONE, ops, forward)]]
    paths = module_names(trace)
    classes = module_classes(stacks)

    @cache
    def described(signature: int, frame: int, owner: int) -> Details:
        dims = trace.signatures[signature].dims
        shapes = ", ".join(str(list(sizes)) for sizes in dims or () if sizes)
        place = functions.place[frame]
        module = classes[functions.module[frame]] if functions.module[frame] != NONE else ""
        if owner != NONE and isinstance(info := trace.owners[owner], ModuleInfo):
            module = with_class(paths[info], info)
        return Details(shapes, "" if place == NONE else functions.names[place], module)

    return list(
        map(described, _signatures_with_shapes(trace, ops).tolist(), frames.tolist(), owners.tolist())
    )
