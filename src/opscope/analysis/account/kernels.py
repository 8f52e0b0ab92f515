"""A device's work by kernel and by class, with the ops and modules that it is for."""

from dataclasses import dataclass

import numpy as np

from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning, kernel_class
from opscope.analysis.attribution.call_paths import Attribution, module_names
from opscope.analysis.ops.flops import span_flops
from opscope.trace.identity import ModuleInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array


@dataclass
class KernelRow:
    name: str
    kernel_class: str
    calls: int
    total_us: float
    share: float
    """Of all kernels' time."""
    longest_us: float
    op: str
    """The one that most of the time is for, as is the module."""
    module: str
    flops_per_second: float | None


def _commonest(group: Array, value: Array, weight: Array, groups: int) -> Array:
    """For each group, the value with the most weight."""
    pairs, pair = np.unique(group.astype(np.int64) << 32 | (value + 1), return_inverse=True)
    order = np.argsort(np.bincount(pair, weight), kind="stable")
    found = np.full(groups, NONE)
    found[pairs[order] >> 32] = (pairs[order] & 0xFFFFFFFF) - 1  # the last one that is written stays
    return found


def _flops(timetable: Timetable, op: Array, length: Array) -> Array:
    """An op's FLOPs go to its longest kernel. The others mostly copy and convert."""
    of_spans, found = span_flops(timetable.trace), np.zeros(len(op))
    if of_spans.any():
        counted = np.append(nearest_marked(timetable.spans.parent, of_spans > 0), NONE)[op]
        counted[timetable.meaning[timetable.device_work] != Meaning.KERNEL] = NONE
        order = np.lexsort((length, counted))
        longest = order[np.append(np.diff(counted[order]) != 0, True)]
        found[longest] = np.append(of_spans, 0)[counted[longest]]
    return found


def kernel_rows(timetable: Timetable, by_class: bool = False) -> list[KernelRow]:
    trace, spans, rows = timetable.trace, timetable.spans, timetable.device_work
    if not len(rows):
        return []
    keys, number = Numbering[tuple[str, str]](), np.zeros(len(trace.signatures), np.intp)
    for signature in np.unique(spans.signature[rows]).tolist():
        kind = kernel_class(trace.signatures[signature])
        number[signature] = keys[kind if by_class else trace.signatures[signature].name, kind]
    group, length, op = (
        number[spans.signature[rows]],
        spans.end[rows] - spans.start[rows],
        trace.tree.link[rows],
    )
    owners, names = Attribution(trace), module_names(trace)
    module = owners.module_of_frame[np.append(owners.frame, NONE)[op]]
    ops = _commonest(group, np.append(timetable.name, NONE)[op], length, len(keys))
    modules = _commonest(group, module, length, len(keys))
    flops = _flops(timetable, op, length)
    totals, calls, longest = np.bincount(group, length), np.bincount(group), np.zeros(len(keys), np.int64)
    np.maximum.at(longest, group, length)
    done, timed = np.bincount(group, flops), np.bincount(group, length * (flops > 0))
    found = []
    for at, (name, kind) in enumerate(keys):
        owner = trace.owners[modules[at]] if modules[at] != NONE else None
        found.append(
            KernelRow(
                name=name,
                kernel_class=kind,
                calls=calls.item(at),
                total_us=totals.item(at) / 1000,
                share=totals.item(at) / (int(length.sum()) or 1),
                longest_us=longest.item(at) / 1000,
                op="" if ops[at] == NONE else timetable.names[ops[at]],
                module=names[owner] if isinstance(owner, ModuleInfo) else "",
                flops_per_second=1e9 * done.item(at) / timed.item(at) if timed[at] else None,
            )
        )
    return sorted(found, key=lambda row: -row.total_us)
