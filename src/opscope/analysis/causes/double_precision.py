"""Matrix products and convolutions run in float64."""

import numpy as np

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_PRODUCTS = tuple(
    f"aten::{name}" for name in ("mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
)
_LEAST_SHARE = 0.4
_MOSTLY = 0.8
_SAVED_BY_FLOAT32 = 0.5


class DoublePrecision(Cause):
    name = "double_precision"
    order = 78
    example = """
        dtype = torch.float64 if SLOW else torch.float32
        model = nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512)).to(dtype)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def run():
            for _ in range(25):
                model(torch.ones(256, 512, dtype=dtype)).mean().backward()  # cause
                optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        trace = case.trace
        rows = case.timetable.named(*_PRODUCTS)
        with_types = trace.spans.signature[rows] if trace.info.record_shapes else trace.shapes.signature
        is_product = np.array([op.name in _PRODUCTS for op in trace.signatures], bool)
        is_double = np.array(["double" in op.dtypes for op in trace.signatures], bool)
        known = with_types[is_product[with_types]]
        if not len(known) or is_double[known].mean() < _MOSTLY:
            return None
        cost = case.cost_of_ops(rows)
        if not case.is_large(cost, _LEAST_SHARE):
            return None
        return Diagnosis(
            cost=cost,
            saved_ns=_SAVED_BY_FLOAT32 * cost.total,
            where=case.place_of_ops(rows, case.op_ns[rows])[0],
            detail="The products are computed in float64, which is also the default type of NumPy's arrays.",
            advice="Unless you need that precision, convert the model and its inputs with .float().",
        )
