"""The host waits for the device, which then has nothing to do."""

import numpy as np

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_LEAST_SHARE = 0.15
_MANY_SYNCS = 10


class HostSync(Cause):
    name = "host_sync"
    order = 62
    example_needs = "cuda"
    example = """
        def run():
            for _ in range(8):
                with torch.profiler.record_function("step"):
                    for _ in range(10):
                        launch(microseconds=1000)
                        if SLOW:
                            torch.cuda.synchronize()
                        compute_on_host(microseconds=900)
            torch.cuda.synchronize()
    """

    def find(self, case: Case) -> Diagnosis | None:
        if not case.uses_device:
            return None
        spans = case.trace.spans
        rows = case.timetable.synchronizations
        cost = case.unclaimed(case.idle["host_sync"])
        # A step may need one synchronization, but it never needs many.
        has_many = len(case.timetable.during(rows)) >= _MANY_SYNCS * len(case.steps)
        if not case.is_large(cost, _LEAST_SHARE / 3 if has_many else _LEAST_SHARE):
            return None
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        amounts = cost.between(spans.start[rows], np.append(spans.start[rows[1:]], case.time.end[-1]))
        where, op = case.place_of_ops(rows, amounts)
        waited_ns = (case.timetable.during(rows) & case.time).total
        return Diagnosis(
            cost=cost,
            saved_ns=min(cost.total, waited_ns),  # The host cannot gain more than it waits.
            where=where,
            detail=f"The host waits for the device, mostly in {op}. The device then has no work left to do.",
            advice="Keep the value on the device, and read it on the host less often, such as once every 100 steps.",
        )
