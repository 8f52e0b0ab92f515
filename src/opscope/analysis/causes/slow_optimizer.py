"""The optimizer runs several ops for each tensor, although torch has a fused version of it."""

import re

import numpy as np

from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_SAVED_BY_FUSING = {"Adam": 0.7, "AdamW": 0.7, "Adagrad": 0.6, "SGD": 0.4}
_SAVED_AFTER_FOREACH = 0.5
_LEAST_SAVING = 0.1
_LEAST_NS_AT_A_TIME = 1_000_000


class SlowOptimizer(Cause):
    name = "slow_optimizer"
    order = 66
    example = """
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(16)))
        optimizer = torch.optim.AdamW(model.parameters(), fused=not SLOW)

        def run():
            for _ in range(40):
                optimizer.zero_grad()
                model(torch.ones(8, 256)).mean().backward()
                optimizer.step()  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        timetable = case.timetable
        fusable = {f"Optimizer.step#{name}.step": name for name in _SAVED_BY_FUSING}
        labels = timetable.named(*fusable)
        if not len(labels):
            return None
        optimizer = fusable[
            case.largest_op(labels, timetable.spans.end[labels] - timetable.spans.start[labels])
        ]
        stepping = timetable.during(timetable.named(f"Optimizer.step#{optimizer}.step")) & timetable.optimizer
        rows = np.flatnonzero(
            stepping.holds(timetable.spans.start) & timetable.means(Meaning.OP, Meaning.GRAPH)
        )
        names = " ".join(
            timetable.names[name] for name in np.flatnonzero(np.bincount(timetable.name[rows])).tolist()
        )
        is_one_op = optimizer == "SGD" and "mul_" not in names  # Without momentum there is nothing to fuse.
        if is_one_op or re.search("_fused_|sparse|coalesce|CompiledFxGraph", names):
            return None
        cost = case.host_cost(stepping) | case.cost_of_ops(rows)
        saved = _SAVED_BY_FUSING[optimizer]
        if case.uses_device and "_foreach_" in names:
            saved = min(saved, _SAVED_AFTER_FOREACH)
        if not case.is_large(cost, _LEAST_SAVING / saved, _LEAST_NS_AT_A_TIME):
            return None
        ops = np.count_nonzero(timetable.outermost_work[0][rows]) / len(stepping)
        return Diagnosis(
            cost=cost,
            saved_ns=saved * cost.total,
            where=case.account.top_line(stepping & case.time) or f"{optimizer}.step",
            detail=f"One step of {optimizer} runs {ops:,.0f} ops.",
            advice=f"Pass fused=True to torch.optim.{optimizer}.",
        )
