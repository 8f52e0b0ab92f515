"""torch.compile compiles again and again."""

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_LEAST_SHARE = 0.05
_MANY_STEPS = 3


class Recompilation(Cause):
    name = "recompilation"
    order = 10
    example = """
        def scale(x):  # cause
            return (x @ x.T).sin()

        compiled = torch.compile(scale, backend="eager", dynamic=not SLOW)
        compiled(torch.ones(99, 512))

        def run():
            for rows in range(100, 107):
                with torch.profiler.record_function("step"):
                    compiled(torch.ones(rows, 512))
    """

    def find(self, case: Case) -> Diagnosis | None:
        cost = case.host_cost(_recompiling(case))
        if not case.is_large(cost, _LEAST_SHARE):
            return None
        where, detail = _place(case, cost)
        advice = (
            "Keep the changing value constant, pass it as a tensor, or mark the changing size as dynamic."
        )
        if "mismatch at index" in detail:
            advice = (
                "Pad the inputs to a few sizes, or mark the changing size with torch._dynamo.mark_dynamic."
            )
        return Diagnosis(cost=cost, saved_ns=cost.total, where=where, detail=detail, advice=advice)


def _recompiling(case: Case) -> Intervals:
    """Return the time in repeated compilations of a function, or in all compilations if several steps have one."""
    compiling = case.timetable.compiling
    if np.count_nonzero(case.steps.each(compiling)[case.steps.counted]) >= _MANY_STEPS:
        return compiling
    records = case.trace.info.context.compilations
    return Intervals.of((record.start_ns, record.end_ns) for record in records if record.is_repeat)


def _place(case: Case, cost: Intervals) -> tuple[str, str]:
    compiled = [record for record in case.trace.info.context.compilations if record.function]
    repeats = [record for record in compiled if record.is_repeat] or compiled
    spent: dict[str, int] = {}
    for record in repeats:
        time = cost.between(np.array([record.start_ns]), np.array([record.end_ns])).item()
        spent[record.function] = spent.get(record.function, 0) + time
    if not spent:
        return case.account.top_line(cost) or "torch.compile", ""
    where = max(spent, key=spent.__getitem__)
    last = [record for record in repeats if record.function == where][-1]
    reason = "No reason was recorded." if last.is_repeat else "Each time it was a new function."
    if last.recompile_reason:
        reason = f"The last reason was: {last.recompile_reason.rstrip('.')}."
    if where.startswith("torch/"):  # a wrapper around one of torch's own modules
        where = case.account.top_line(cost) or "a compiled module of torch.nn"
    return where, f"The compiler ran {len(repeats)} times. {reason}"
