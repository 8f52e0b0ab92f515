"""Call paths and modules, from a JSON trace's Python calls or from the stacks on its ops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opscope.trace.builder import with_calls
from opscope.trace.identity import ClassId, InstanceId, ModuleInfo
from opscope.trace.numbering import Numbering
from opscope.trace.records import Frame
from opscope.trace.tables import NONE, Calls
from opscope.trace.trace import Trace

_MODULE_PREFIX = "nn.Module: "
_DEEPEST_MODULE = 100


def with_python_calls(trace: Trace, calls: Calls, names: Sequence[str]) -> Trace:
    """Each call's `frame` is a position in `names`."""
    modules: Numbering[str] = Numbering()
    functions: Numbering[Frame] = Numbering()
    numbers = [
        functions[Frame(name, owner=modules[name] if name.startswith(_MODULE_PREFIX) else NONE)]
        for name in names
    ]
    trace = with_calls(
        trace, calls.with_columns(frame=np.array(numbers, np.int32)[calls.frame]), list(functions)
    )
    return replace(trace, owners=_modules(list(modules), trace.frames))


def with_call_stacks(trace: Trace, stacks: Sequence[str]) -> Trace:
    """Each span's `frame` is a position in `stacks`, which name the innermost function first."""
    if not stacks:
        return trace
    frames: Numbering[Frame] = Numbering()
    modules: Numbering[str] = Numbering()
    innermost = []
    for stack in stacks:
        frame = NONE
        for name in filter(None, reversed(stack.split(";"))):
            frame = frames[Frame(name, frame, modules[name] if name.startswith(_MODULE_PREFIX) else NONE)]
        innermost.append(frame)
    spans = trace.spans.with_columns(frame=np.array([*innermost, NONE], np.int32)[trace.spans.frame])
    return replace(trace, spans=spans, frames=list(frames), owners=_modules(list(modules), list(frames)))


def _modules(names: Sequence[str], frames: Sequence[Frame]) -> list[ModuleInfo]:
    """The file does not say what contains what, so a module's parent is the one that first called it."""
    parents: dict[int, int] = {}
    depths = {NONE: 0}
    inside = [NONE] * (len(frames) + 1)
    for at, (_, caller, owner) in enumerate(frames):
        inside[at] = inside[caller] if owner == NONE else owner
        if owner != NONE and owner not in parents:
            parents[owner] = inside[caller] if depths[inside[caller]] < _DEEPEST_MODULE else NONE
            depths[owner] = depths[parents[owner]] + 1
    classes: Numbering[str] = Numbering()
    modules = []
    for number, name in enumerate(names):
        path, parent = name.removeprefix(_MODULE_PREFIX), parents.get(number, NONE)
        cls = path.rpartition("_")[0] or path
        parent_ptr = None if parent == NONE else InstanceId(0, parent)
        modules.append(
            ModuleInfo(InstanceId(0, number), ClassId(0, classes[cls]), cls, path=path, parent_ptr=parent_ptr)
        )
    return modules
