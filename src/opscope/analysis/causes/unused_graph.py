"""Autograd records a graph, and no backward pass follows."""

import numpy as np

from opscope.analysis.account.graphs import unused_nodes
from opscope.analysis.allocations.resident import find_growth
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_LEAST_SHARE_OF_OPS = 0.1
_LEAST_STEPS = 3
_NS_PER_NODE = 3000


class UnusedGraph(Cause):
    name = "unused_graph"
    order = 80
    example = """
        model = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(8)))

        def run():
            for _ in range(200):
                with torch.profiler.record_function("request"), torch.set_grad_enabled(SLOW):
                    model(torch.ones(512, 64))  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        """The cost is small beside the ops themselves. The larger harm is the memory that the graph holds."""
        spans = case.trace.spans
        rows = unused_nodes(case.timetable)
        rows = rows[case.steps.counted_time.holds(spans.start[rows])]
        steps = np.unique(case.steps.start.searchsorted(spans.start[rows], "right"))
        if len(steps) < _LEAST_STEPS or case.op_ns[rows].sum() < _LEAST_SHARE_OF_OPS * case.steps.work.total:
            return None
        cost_ns = min(_NS_PER_NODE * len(rows), (spans.end[rows] - spans.start[rows]).sum() / 2)
        return Diagnosis(
            cost=cost_ns,
            saved_ns=None
            if find_growth(case.steps)
            else cost_ns,  # A graph that is kept also needs new pages.
            where=case.place_of_ops(rows, case.op_ns[rows])[0],
            detail=f"{len(rows):,} ops save their inputs for a backward pass that never comes. That takes memory too.",
            advice="Run this code under torch.no_grad() or torch.inference_mode().",
        )
