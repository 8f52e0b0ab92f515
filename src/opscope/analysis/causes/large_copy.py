"""Each step copies, casts or concatenates much data."""

import re

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.units import format_time

_CASTS = ("to", "_to_copy", "type_as", "pin_memory")
_JOINS = ("cat", "concat", "stack", "vstack", "hstack")
_OTHERS = (
    "copy_",
    "clone",
    "contiguous",
    "reshape",
    "flatten",
    "repeat",
    "tile",
    "repeat_interleave",
    "roll",
    "pad",
)
_HOST_COPY = re.compile(r"HtoD|DtoH|HOST_TO_DEVICE|DEVICE_TO_HOST")
_LEAST_NS = 300_000
_LEAST_SHARE = 0.2
_REMOVABLE = 0.95


class LargeCopy(Cause):
    name = "large_copy"
    order = 64
    example = """
        data = torch.ones(20_000, 256, dtype=torch.float64)
        model = nn.Linear(256, 512)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def run():
            for _ in range(40):
                rows = torch.randint(len(data), (256,))
                batch = data.float()[rows] if SLOW else data[rows].float()  # cause
                model(batch).mean().backward()
                optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        copies = case.timetable.named(*(f"aten::{name}" for name in _CASTS + _JOINS + _OTHERS))
        rows = copies[case.op_ns[copies] >= _LEAST_NS]
        rows = rows[np.isin(rows, case.forward_ops, kind="table")]
        # The user cannot remove a copy inside one of torch's own layers.
        frames = case.frames_of(rows)
        rows = rows[
            case.functions.inside("torch/nn/modules/")[frames] <= case.functions.outside_torch[frames]
        ]
        if not len(rows):
            return None
        where, _ = case.place_of_ops(rows, case.op_ns[rows])
        if case.account.stacks.are_known:
            is_here = np.array([name == where for name in case.functions.names])
            rows = rows[is_here[case.functions.place[case.frames_of(rows)]]]
        cost = case.cost_of_ops(rows)
        if not case.is_large(cost, _LEAST_SHARE):
            return None
        if case.account.stacks.are_known:  # Freeing a large copy is slow too.
            freeing = case.account.at_frames(is_here[case.functions.place]) & case.account.long_gaps
            cost |= case.host_cost(freeing) if freeing.total < cost.total / 2 else Intervals.of([])
        op = case.largest_op(rows, case.op_ns[rows])
        advice = "Copy only the part that the step needs, or make the copy once before the loop."
        if _is_to_or_from_the_host(case, cost):
            advice = "Keep the data on the device. Or copy it from pinned memory, with non_blocking=True."
        elif op.removeprefix("aten::") in _CASTS:
            advice = "Select the part that the step needs before you convert it, or convert it once before the loop."
        elif op.removeprefix("aten::") in _JOINS:
            advice = (
                "Join the tensors once, outside the loop, or write the new part into a tensor that you keep."
            )
        return Diagnosis(
            cost=cost,
            saved_ns=_REMOVABLE * cost.total,
            where=where,
            detail=f"{op} takes {format_time(float(np.median(case.op_ns[rows])) / 1000)} each time.",
            advice=advice,
        )


def _is_to_or_from_the_host(case: Case, cost: Intervals) -> bool:
    timetable = case.timetable
    copies = timetable.named(*(name for name in timetable.names if _HOST_COPY.search(name)))
    return 2 * (timetable.during(copies) & cost).total > cost.total
