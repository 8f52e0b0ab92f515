"""The program's own set-up takes longer than all of its steps."""

from opscope.analysis.account.functions import NO_FUNCTION
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.analysis.evidence import Breakdown, Evidence, Part
from opscope.units import format_time

_LEAST_NS = 1_000_000_000


class SlowStart(Cause):
    name = "slow_start"
    order = 95
    example = """
        model = nn.Linear(256, 256)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def run():
            time.sleep(1.2 if SLOW else 0)  # cause
            for _ in range(50):
                model(torch.ones(256, 256)).mean().backward()
                optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        """The set-up is not part of the run, so this finding has neither a share nor a saving."""
        account = case.account
        run = case.steps.run
        if not account.stacks.are_sampled or len(case.steps) < 2 or not len(run):
            return None
        before = Intervals.of([(case.trace.info.start_ns, run.start[0])]) & case.timetable.whole
        # The first use of a model also compiles, tunes and allocates, which no line can avoid.
        set_up = (
            before
            - account.importing
            - case.timetable.compiling
            - account.states[State.OP]
            - account.core_waits
        )
        lines = account.by_line(set_up)
        del lines[NO_FUNCTION]
        if not lines or max(lines.values()) < max(_LEAST_NS, run.total):
            return None
        ((where, time_ns),) = lines.most_common(1)
        lengths = (
            f"{format_time(time_ns / 1000)}, and the rest of the run takes {format_time(run.total / 1000)}"
        )
        parts = [Part(line, "", time) for line, time in lines.items()]
        return Diagnosis(
            cost=0,
            evidence=Evidence(breakdowns=[Breakdown.of("The set-up", "ns", parts)]),
            saved_ns=None,
            where=where,
            detail=f"Before the first step, this line takes {lengths}.",
            advice="If your real runs are this short too, make this line faster, or store its result in a file.",
        )
