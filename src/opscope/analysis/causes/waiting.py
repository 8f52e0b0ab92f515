"""The program is blocked, as on a file, a lock, the network or a sleep."""

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis

_LEAST_SHARE = 0.2
_LEAST_NS_AT_A_TIME = 2_000_000


class Waiting(Cause):
    name = "waiting"
    order = 72
    example = """
        model = nn.Linear(512, 512)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def upload_metrics():
            time.sleep(0.01)  # cause

        def run():
            for step in range(30):
                model(torch.ones(256, 512)).mean().backward()
                optimizer.step()
                if SLOW or step == 29:
                    upload_metrics()
    """

    def find(self, case: Case) -> Diagnosis | None:
        account = case.account
        blocked = (
            account.when(account.segments.state == State.WAITING) - account.core_waits - account.importing
        )
        cost = case.host_cost(blocked - account.phases["data"] - case.timetable.waiting - _idle(case))
        if case.uses_device:
            cost &= case.idle["waiting"]
        if not case.is_large(cost, _LEAST_SHARE, _LEAST_NS_AT_A_TIME):
            return None
        where = case.place(cost)
        detail = f"The thread is blocked here, and computes nothing. {case.library_function(cost)}".strip()
        advice = "Do this less often, or do it in another thread while the steps go on."
        saved_ns: float | None = account.by_line(cost)[where]
        if elsewhere := _work_of_other_threads(case, cost):
            detail += f" Meanwhile another thread works at {elsewhere}."
            advice = "Make the other thread's work faster, or let it run further ahead."
            saved_ns = None
        return Diagnosis(cost=cost, saved_ns=saved_ns, where=where, detail=detail, advice=advice)


def _idle(case: Case) -> Intervals:
    """Return the time in which a program that does not train may be waiting for its next request."""
    timetable = case.timetable
    if len(timetable.backward):
        return Intervals.of([])
    if len(in_labels := timetable.time_in(Meaning.LABEL)):
        return timetable.whole - in_labels
    return timetable.whole


def _work_of_other_threads(case: Case, cost: Intervals) -> str | None:
    for other in case.account.other_threads:
        working = other.when(np.isin(other.segments.state, (State.OP, State.PYTHON))) & cost
        if 2 * working.total > cost.total:
            return other.top_line(working) or other.top_op(working)
    return None
