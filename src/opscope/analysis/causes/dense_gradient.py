"""A large embedding has a dense gradient, although a batch reads few of its rows."""

import re

import numpy as np

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE

_DENSE_BACKWARD = ("aten::embedding_dense_backward", "aten::_embedding_bag_dense_backward")
_LEAST_FILL_SHARE = 0.04
_LEAST_SHARE = 0.15
_LEAST_FILL_NS = 200_000
_QUICKER_THAN_A_FILL = 15
"""A fill also faults in its pages, so other passes over the same table can be this much quicker."""


class DenseGradient(Cause):
    name = "dense_gradient"
    order = 55
    example = """
        table = nn.Embedding(100_000, 64, sparse=not SLOW)
        head = nn.Linear(64, 1024)
        optimizer = torch.optim.SGD([table.weight, *head.parameters()], lr=0.01)

        def run():
            for _ in range(30):
                optimizer.zero_grad()
                rows = table(torch.randint(100_000, (256,)))  # cause
                head(rows).mean().backward()
                optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        """If a batch reads few rows, most of the backward op goes into filling the gradient with zeros."""
        timetable = case.timetable
        spans = timetable.spans
        rows = timetable.named(*_DENSE_BACKWARD)
        if not len(rows):
            return None
        zeros = timetable.named("aten::zeros", "aten::zeros_like", "aten::zero_")
        fill_ns = np.bincount(spans.parent[zeros] + 1, case.op_ns[zeros], len(spans) + 1)[rows + 1]
        is_sparse = (2 * fill_ns > case.op_ns[rows]) & (fill_ns >= _LEAST_FILL_NS)
        rows = rows[is_sparse]
        filling = case.cost_of_ops(rows)
        if case.share(filling) < _LEAST_FILL_SHARE:
            return None
        # The optimizer and autograd then go over the whole gradient again.
        outermost = np.flatnonzero(timetable.outermost_work[0])
        is_long = case.op_ns[outermost] >= np.median(fill_ns[is_sparse]) / _QUICKER_THAN_A_FILL
        updating = case.account.phases["optimizer"]
        passes = outermost[is_long & updating.holds(spans.start[outermost])]
        freeing = case.host_cost(
            updating & case.account.when(case.account.segments.row == NONE).longer_than(_LEAST_FILL_NS)
        )
        cost = filling | case.cost_of_ops(passes) | freeing
        if not case.is_large(cost, _LEAST_SHARE):
            return None
        advice = "Create the embedding with sparse=True."
        if not any(
            name.startswith("Optimizer.step#") and re.search("SGD|Adagrad", name) for name in timetable.names
        ):
            advice += " Update it with torch.optim.SparseAdam, Adagrad or SGD, which accept sparse gradients."
        return Diagnosis(
            cost=cost,
            saved_ns=0.95 * cost.total,
            where=case.place_of_ops(rows, case.op_ns[rows])[0],
            detail="Each step fills a gradient of the table's full size with zeros, and then updates every row.",
            advice=advice,
        )
