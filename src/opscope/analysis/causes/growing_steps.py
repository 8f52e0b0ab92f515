"""The steps get longer and longer."""

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import Array
from opscope.units import format_time

_PARTS = 5
_LEAST_STEPS = 2 * _PARTS
_LEAST_GROWTH = 1.6
_GROWTH_OF_NO_MACHINE = 3
"""A busy machine slows all lines alike, but rarely by this much and so steadily."""
_NEARLY_ALL = 0.9
_FIRST_STEPS = 3
_JOINS = ("aten::cat", "aten::stack", "aten::concat", "aten::vstack")
_LEAST_GROWTH_NS = 500_000


class GrowingSteps(Cause):
    name = "growing_steps"
    order = 60
    example = """
        model = nn.Linear(64, 1024)

        @torch.no_grad()
        def run():
            outputs = [torch.empty(0, 1024)]
            for batch in torch.utils.data.DataLoader(torch.ones(80, 64, 64), batch_size=None):
                outputs.append(model(batch))
                if SLOW:
                    outputs = [torch.cat(outputs)]  # cause
            torch.cat(outputs)
    """

    def find(self, case: Case) -> Diagnosis | None:
        if case.step_count < _LEAST_STEPS:
            return None
        parts = np.array_split(np.arange(case.step_count), _PARTS)
        unclaimed = case.unclaimed(case.time - case.account.core_waits)
        wall = unclaimed.between(case.start, case.end)
        typical = np.array([np.median(wall[part]) for part in parts])
        growth = typical[-1] - typical[0]
        if typical[-1] < _LEAST_GROWTH * typical[0] or growth < _LEAST_GROWTH_NS:
            return None
        if np.diff(typical).min() < growth / (5 * _PARTS):
            return None
        # Compare the time per step of each line, or without stacks of each op, in the first and the last part.
        account = case.account
        has_lines = account.stacks.are_known
        key = (case.functions.place[account.segments.frame] if has_lines else account.op) + 1
        early, late = (
            np.bincount(
                key, account.lengths(unclaimed & Intervals.covering(case.start[part], case.end[part]))
            )
            / len(part)
            for part in (parts[0], parts[-1])
        )
        top = (late - early).argmax()
        others_growth = (late.sum() - late[top]) / max(early.sum() - early[top], 1)
        is_one_line = (
            late[top] > _GROWTH_OF_NO_MACHINE * early[top] and late[top] > 1.5 * others_growth * early[top]
        )
        if not is_one_line and typical[-1] < _GROWTH_OF_NO_MACHINE * typical[0]:
            return None
        growing = case.unclaimed(account.when((late > _LEAST_GROWTH * early)[key]))
        at_top = growing & account.when(key == top)
        op = account.top_op(at_top)
        where = account.top_line(at_top) or op or "the time between ops"
        lengths = f"from {format_time(typical[0] / 1000)} to {format_time(typical[-1] / 1000)}"
        is_in_op = 2 * (at_top & account.states[State.OP]).total > at_top.total
        advice = (
            "Find what grows here, such as a list, a sequence or a kept graph. Process only its new part."
        )
        if is_in_op and op in _JOINS:
            advice = (
                "Collect the parts in a list and join them once at the end, or write into one large tensor."
            )
        stands_out = is_one_line and early[top] < _NEARLY_ALL * early.sum()
        if is_in_op and not stands_out and not _accumulates(case, parts):
            return None
        at_first_ns = min(np.median(wall[:_FIRST_STEPS]), typical[0])
        return Diagnosis(
            cost=growing,
            saved_ns=min(wall.sum() - at_first_ns * case.step_count, growing.total),
            where=where,
            detail=f"A step grows {lengths}, mostly in {op if is_in_op else 'Python'}.",
            advice=advice,
        )


def _accumulates(case: Case, parts: list[Array]) -> bool:
    """Return whether the steps join tensors or run ever more ops. If not, the inputs may just be sorted by size."""
    joins = np.intersect1d(case.timetable.named(*_JOINS), case.forward_ops)
    starts = case.timetable.ops.start
    ops = starts.searchsorted(case.end) - starts.searchsorted(case.start)
    return bool(
        2 * len(joins) >= case.step_count
        or np.median(ops[parts[-1]]) > _LEAST_GROWTH * np.median(ops[parts[0]])
    )
