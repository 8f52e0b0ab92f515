"""A DataLoader's worker processes start again in each epoch."""

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE
from opscope.units import format_time

_LEAST_SHARE = 0.1
_NEW_ITERATOR = "): _get_iterator"
_SHUTDOWN = "): _shutdown_workers"


class WorkerRestart(Cause):
    name = "worker_restart"
    order = 30
    example = """
        loader = torch.utils.data.DataLoader(
            torch.ones(1024, 256),
            batch_size=256,
            num_workers=1,
            worker_init_fn=lambda _: time.sleep(0.1),
            multiprocessing_context="fork",
            persistent_workers=not SLOW,
        )
        model = nn.Linear(256, 2048)

        def run():
            for _ in range(8):
                for batch in loader:  # cause
                    model(batch).mean().backward()
    """

    def find(self, case: Case) -> Diagnosis | None:
        account = case.account
        fetches = case.timetable.waiting_for_workers
        if not len(fetches):
            return None
        # Each stay in the constructor of an iterator is followed by that iterator's first batch.
        creating = account.at_frames(case.functions.inside(_NEW_ITERATOR) != NONE)
        batches = case.timetable.data
        following = batches.start.searchsorted(creating.start).clip(max=len(batches) - 1)
        has_workers = fetches.holds(batches.start[following]) & (batches.start[following] >= creating.start)
        firsts = np.unique(following[has_workers])
        starting = Intervals.covering(creating.start[has_workers], batches.end[following[has_workers]])
        stopping = account.at_frames(case.functions.inside(_SHUTDOWN) != NONE)
        cost = case.host_cost((starting | stopping) & account.phases["data"])
        if len(firsts) < 3 or not case.is_large(cost, _LEAST_SHARE):
            return None
        restarts = int(case.time.holds(batches.start[firsts]).sum())
        # A worker that stays alive must still load the first batch of each epoch.
        usual_wait = (case.host_cost(fetches) - cost).total / len(fetches)
        workers = max((loader.workers for loader in case.trace.info.context.loaders), default=1)
        saved_ns = cost.total - restarts * usual_wait * workers
        if saved_ns < _LEAST_SHARE * case.time.total:
            return None
        each = format_time(cost.total / max(restarts, 1) / 1000)
        return Diagnosis(
            cost=cost,
            saved_ns=saved_ns,
            where=case.place(cost),
            detail=f"The workers start {len(firsts):,} times, in {each} each. This is not counted as data_loading.",
            advice=_advice(case),
        )


def _advice(case: Case) -> str:
    with_workers = [loader for loader in case.trace.info.context.loaders if loader.workers]
    if with_workers and all(loader.is_persistent for loader in with_workers):
        return "Create the DataLoader once, outside the loop, so that its workers stay alive."
    return "Pass persistent_workers=True to the DataLoader, and create it only once."
