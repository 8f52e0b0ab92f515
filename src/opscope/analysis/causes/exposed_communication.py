"""Ranks communicate while nothing is being computed."""

from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

LEAST_SHARE = 0.2
_LEAST_NS_AT_A_TIME = 1_000_000


class ExposedCommunication(Cause):
    name = "exposed_communication"
    order = 74
    example_needs = "ranks"
    example = """
        gradients = torch.ones(4_000_000)
        weights = torch.ones(512, 512)

        def run():
            for step in range(16):
                with torch.profiler.record_function("step"):
                    weights @ weights
                    if SLOW or step == 15:
                        torch.distributed.all_reduce(gradients)  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        timetable = case.timetable
        waiting = timetable.waiting_for_peers
        if case.uses_device:
            waiting = case.idle["communication"] | timetable.exposed_communication
        cost = case.unclaimed(waiting)
        if not case.is_large(cost, LEAST_SHARE, _LEAST_NS_AT_A_TIME):
            return None
        spans = timetable.spans
        kernels = timetable.rows(Meaning.COLLECTIVE_KERNEL)
        rows = kernels if len(kernels) else timetable.rows(Meaning.COLLECTIVE)
        amounts = cost.between(spans.start[rows], spans.end[rows])
        line = case.account.top_line(cost)
        if len(kernels):
            line = case.functions.largest(case.functions.place[case.account.stacks.of_work(rows)], amounts)
        name = case.largest_op(rows, amounts)
        advice = "Communicate less often, or use async_op=True to overlap communication with compute."
        if "DistributedDataParallel.forward" in timetable.names:  # It overlaps by itself.
            advice = "Use no_sync() while you accumulate gradients, or use larger batches."
        return Diagnosis(
            cost=cost,
            saved_ns=0.85 * cost.total,
            where=line or name,
            detail=f"Most of the time is in {name}." if line else "",
            advice=advice,
        )
