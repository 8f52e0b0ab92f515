"""Memory grows in every step."""

import numpy as np

from opscope.analysis.account.functions import Functions
from opscope.analysis.account.graphs import KEPT_GRAPH, unused_nodes
from opscope.analysis.allocations.leaks import Leak, find_leak
from opscope.analysis.allocations.resident import find_growth
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE
from opscope.units import format_memory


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
        if keeper := _line_that_keeps_a_graph(case):
            where, advice = keeper, KEPT_GRAPH
        elif _may_be_a_decoders_cache(case):
            return None
        else:
            frames = case.account.frames_at(growth.times)
            where = case.functions.largest(case.functions.place[frames], growth.amounts) or "the process"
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
        )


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
    functions = Functions.of_calls(trace)
    ops = trace.tree.innermost(made.time, made.track)
    line = int(np.bincount(made.place + 1, made.bytes).argmax()) - 1
    where = trace.texts[line] if line != NONE else functions.largest(functions.users[made.frame], made.bytes)
    op = case.largest_op(case.timetable.outermost_op[ops], made.bytes)
    if where is None and (ops != NONE).any():
        where, _ = case.place_of_ops(ops[ops != NONE], made.bytes[ops != NONE])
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
        where=where or "outside any op",
        detail=detail,
        advice=advice,
        bytes_per_step=leak.bytes_per_step,
    )
