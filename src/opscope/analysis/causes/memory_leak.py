"""Memory grows in every step."""

from collections import Counter

import numpy as np

from opscope.analysis.account.functions import Functions
from opscope.analysis.account.graphs import KEPT_GRAPH, unused_nodes
from opscope.analysis.allocations.leaks import Leak, find_leak
from opscope.analysis.allocations.resident import find_growth
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.analysis.evidence import Breakdown, Evidence
from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE, Allocations, Array
from opscope.units import format_memory

_POINTS_OF_A_CURVE = 100


class MemoryLeak(Cause):
    name = "memory_leak"
    order = 90
    needs_steps = False
    example = """
        model = nn.Linear(512, 512)

        def run():
            total = 0
            for _ in range(60):
                with torch.profiler.record_function("step"):
                    loss = model(torch.randn(512, 512)).tanh().sum()
                    total = total + (loss if SLOW else loss.item())  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        if leak := find_leak(case.steps):
            return _among_tensors(case, leak)
        growth = find_growth(case.steps)
        if growth is None:
            return None
        detail = (
            f"Resident memory grows by {format_memory(growth.bytes_per_step)} in each step, up to the last."
        )
        frames = case.functions.place[case.account.frames_at(growth.times)]
        by_line = case.functions.by_name(frames, growth.amounts)
        if keeper := _line_that_keeps_a_graph(case):
            where, advice = keeper, KEPT_GRAPH
        elif _may_be_a_decoders_cache(case):
            return None
        else:
            where = case.functions.largest(frames, growth.amounts) or "the process"
            detail += " Most new memory is first used at this line, but another line may keep it."
            advice = "Look for a list or a cache that only grows."
            if case.trace.info.profile_memory:
                advice += " It does not hold tensors."
            else:
                advice += " If it holds tensors, --memory shows the line that makes them."
        return Diagnosis(
            cost=0,
            saved_ns=None,
            where=where,
            detail=detail,
            advice=advice,
            bytes_per_step=growth.bytes_per_step,
            evidence=_evidence(case, by_line, growth.bytes_per_step, growth.times, growth.amounts),
        )


def _evidence(
    case: Case, by_line: Counter[str], bytes_per_step: int, times: Array, amounts: Array
) -> Evidence:
    order = np.argsort(times, kind="stable")
    curve = np.stack([times[order] - case.trace.info.start_ns, np.cumsum(amounts[order])], axis=1)
    points = np.linspace(0, len(curve) - 1, min(len(curve), _POINTS_OF_A_CURVE)).astype(np.intp)
    growth = [(time, size) for time, size in curve[points].tolist()]
    return Evidence(breakdowns=[Breakdown.of_growth(by_line, bytes_per_step)], growth=growth)


def _by_line(case: Case, made: Allocations, ops: Array) -> Counter[str]:
    """Sum the blocks by the line that allocated them, or else by their function or their op."""
    functions = Functions.of_calls(case.trace)
    op_frames = np.append(case.account.stacks.of_spans, [NONE])[ops]
    op_names = np.append(case.timetable.name, [NONE])[case.timetable.outermost_op[ops]]
    keys = np.stack(
        [made.place, functions.users[made.frame], case.functions.place[op_frames], op_names], axis=1
    )
    tables = (case.trace.texts, functions.names, case.functions.names, case.timetable.names)
    distinct, key = np.unique(keys, axis=0, return_inverse=True)
    sizes: Counter[str] = Counter()
    for positions, size in zip(distinct.tolist(), np.bincount(key.ravel(), made.bytes).tolist(), strict=True):
        known = (
            table[position] for table, position in zip(tables, positions, strict=True) if position != NONE
        )
        sizes[next(known, "outside any op")] += int(size)
    return sizes


def _may_be_a_decoders_cache(case: Case) -> bool:
    """A decoder makes its keys and values longer in each step, on purpose."""
    return not len(case.timetable.backward) and len(case.timetable.named("aten::cat")) >= case.step_count


def _line_that_keeps_a_graph(case: Case) -> str | None:
    """Return the line that adds to a running total, if most steps have a sum that no backward pass reaches."""
    rows = unused_nodes(case.timetable)
    sums = np.intersect1d(rows, case.timetable.named("aten::add", "aten::add_"))
    step = case.steps.start.searchsorted(case.trace.spans.start[sums], "right")
    last_sums = sums[np.diff(step, append=NONE) != 0]
    if 2 * len(last_sums) < case.step_count:
        return None
    return case.place_of_ops(last_sums, np.ones(len(last_sums)))[0]


def _among_tensors(case: Case, leak: Leak) -> Diagnosis:
    trace = case.trace
    made = trace.allocations.take(leak.allocations)
    ops = trace.tree.innermost(made.time, made.track)
    by_line = _by_line(case, made, ops)
    op = case.largest_op(case.timetable.outermost_op[ops], made.bytes)
    origin = f" by {op}" if op else ""
    module = int(np.bincount(trace.tree.module_of_frame[made.frame] + 1, made.bytes).argmax()) - 1
    if module != NONE and isinstance(owner := trace.owners[module], ModuleInfo):
        origin += f" in the module {owner.path or owner.cls_name}"
    detail = f"Memory grows by {format_memory(leak.bytes_per_step)} in each step."
    detail += f" It is allocated{origin}." if origin else ""
    advice = "Find what keeps these tensors alive, such as a list of outputs. Store plain numbers instead."
    if keeper := _line_that_keeps_a_graph(case):
        detail += f" The graph grows at {keeper}."
        advice = KEPT_GRAPH
    elif np.isin(
        case.timetable.outermost_op[ops], case.timetable.outermost_op[unused_nodes(case.timetable)]
    ).any():
        advice = KEPT_GRAPH
    return Diagnosis(
        cost=0,
        saved_ns=None,
        where=by_line.most_common(1)[0][0],
        detail=detail,
        advice=advice,
        bytes_per_step=leak.bytes_per_step,
        evidence=_evidence(case, by_line, leak.bytes_per_step, made.time, made.bytes),
    )
