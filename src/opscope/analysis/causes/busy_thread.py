"""Another thread of the job computes in Python, and so takes the GIL and a core from the main thread."""

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE

_LEAST_SHARE = 0.15
_LEAST_BUSY_SHARE = 0.4
_LONGEST_GIL_WAIT_NS = 40_000_000
"""A thread that waits for the GIL wakes up every few milliseconds, so it soon has another sample."""
_WAITS_ON_PURPOSE = ("threading.py(", "queue.py(", "concurrent/futures/", "multiprocessing/", "selectors.py(")


class BusyThread(Cause):
    name = "busy_thread"
    order = 4
    example = """
        import threading

        model = nn.Linear(512, 512)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        done = threading.Event()

        def monitor():
            while not done.wait(0 if SLOW else 0.1):
                sorted(map(str, range(5000)))  # cause

        def run():
            threading.Thread(target=monitor).start()
            for _ in range(15):
                model(torch.ones(256, 512)).mean().backward()
                optimizer.step()
            done.set()
    """

    def find(self, case: Case) -> Diagnosis | None:
        account = case.account
        if not account.stacks.are_sampled or len(account.stacks.sampled_threads(are_workers=False)) < 2:
            return None
        glimpses = account.glimpses
        on_purpose = (
            case.functions.inside(*_WAITS_ON_PURPOSE)[glimpses.frame] > case.functions.users[glimpses.frame]
        )
        is_held_up = (glimpses.is_blocked & ~on_purpose & (glimpses.frame != NONE))[:-1]
        is_held_up &= glimpses.time[1:] - glimpses.time[:-1] <= _LONGEST_GIL_WAIT_NS
        blocked = Intervals.covering(glimpses.time[:-1][is_held_up], glimpses.time[1:][is_held_up])
        waits = case.host_cost(blocked - case.timetable.waiting - account.phases["data"])
        if not case.is_large(waits, _LEAST_SHARE):
            return None
        for other in account.other_threads:
            computing = other.when(other.segments.state == State.PYTHON) & case.time
            if case.share(computing) >= _LEAST_BUSY_SHARE and case.is_large(waits & computing, _LEAST_SHARE):
                cost = (waits | case.host_cost(account.core_waits)) & computing
                return Diagnosis(
                    cost=cost,
                    saved_ns=cost.total,
                    where=other.top_line(computing) or f"thread {other.thread}",
                    detail=f"Another thread runs Python for {case.share(computing):.0%} of the time. "
                    "Meanwhile the main thread waits for the GIL.",
                    advice="Let that thread sleep between its rounds, or move its work to another process.",
                )
        return None
