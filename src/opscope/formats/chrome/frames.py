"""Builds call paths and modules from the Python calls of a JSON trace, or from the stacks on its ops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opscope.trace.builder import with_calls
from opscope.trace.identity import ClassId, InstanceId, ModuleInfo
from opscope.trace.numbering import Numbering
from opscope.trace.records import MODULE_PREFIX, Frame
from opscope.trace.tables import NONE, Calls
from opscope.trace.trace import Trace

_MAX_MODULE_DEPTH = 100


def _frame(name: str, parent: int, modules: Numbering[str]) -> Frame:
    return Frame(name, parent, modules[name] if name.startswith(MODULE_PREFIX) else NONE)


def with_python_calls(trace: Trace, calls: Calls, names: Sequence[str]) -> Trace:
    """Add Python calls to a trace. The `frame` of each call is a position in `names`."""
    modules: Numbering[str] = Numbering()
    functions: Numbering[Frame] = Numbering()
    numbers = np.array([functions[_frame(name, NONE, modules)] for name in names], np.int32)
    trace = with_calls(trace, calls.with_columns(frame=numbers[calls.frame]), list(functions))
    return replace(trace, owners=_module_infos(list(modules), trace.frames))


def with_call_stacks(trace: Trace, stacks: Sequence[str]) -> Trace:
    """Add call paths to a trace. The `frame` of each span is a position in `stacks`, which run innermost first."""
    if not stacks:
        return trace
    frames: Numbering[Frame] = Numbering()
    modules: Numbering[str] = Numbering()
    innermost = []
    for stack in stacks:
        frame = NONE
        for name in filter(None, reversed(stack.split(";"))):
            frame = frames[_frame(name, frame, modules)]
        innermost.append(frame)
    spans = trace.spans.with_columns(frame=np.array([*innermost, NONE], np.int32)[trace.spans.frame])
    return replace(trace, spans=spans, frames=list(frames), owners=_module_infos(list(modules), list(frames)))


def _module_infos(names: Sequence[str], frames: Sequence[Frame]) -> list[ModuleInfo]:
    """Describe the modules. The file has no module tree, so a module's parent is its first caller."""
    parents: dict[int, int] = {}
    depths = {NONE: 0}
    module_of_frame = [NONE] * (len(frames) + 1)
    for position, (_, caller, owner) in enumerate(frames):
        outer = module_of_frame[caller]
        module_of_frame[position] = outer if owner == NONE else owner
        if owner != NONE and owner not in parents:
            parents[owner] = outer if depths[outer] < _MAX_MODULE_DEPTH else NONE
            depths[owner] = depths[parents[owner]] + 1
    classes: Numbering[str] = Numbering()
    modules = []
    for number, name in enumerate(names):
        path = name.removeprefix(MODULE_PREFIX)
        cls_name = path.rpartition("_")[0] or path
        cls_ptr = ClassId(0, classes[cls_name])
        parent = parents.get(number, NONE)
        parent_ptr = None if parent == NONE else InstanceId(0, parent)
        modules.append(ModuleInfo(InstanceId(0, number), cls_ptr, cls_name, path=path, parent_ptr=parent_ptr))
    return modules
