"""Python's garbage collector takes much of the time."""

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_LEAST_SHARE = 0.1


class GarbageCollection(Cause):
    name = "garbage_collection"
    order = 52
    example = """
        import gc

        records = [[number] for number in range(200_000)]
        weights = torch.ones(512, 512)

        def run():
            for _ in range(10):
                with torch.profiler.record_function("step"):
                    weights @ weights
                    if SLOW:
                        gc.collect()  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        cost = case.host_cost(case.timetable.gc_pauses - case.account.importing)
        if not case.is_large(cost, _LEAST_SHARE):
            return None
        return Diagnosis(
            cost=cost,
            saved_ns=cost.total,
            where=case.place(cost),
            detail=f"The number of long garbage collections is {len(cost):,}, in {case.step_count:,} steps.",
            advice="Remove any gc.collect() from the loop. If there is none, call gc.freeze() after start-up, "
            "or create fewer Python objects.",
        )
