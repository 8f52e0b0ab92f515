"""Some steps do extra work that the others do not, such as an evaluation or a checkpoint."""

import re

import numpy as np

from opscope.analysis.account.functions import function_of
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE, Array
from opscope.units import format_time

_LEAST_SHARE = 0.15
_SLOWER = 1.5
_LEAST_EXTRA_NS = 5_000_000
_LEAST_PART_OF_A_STEP = 0.25
_RARER = 200
"""A call path is extra work if ordinary steps spend this many times less in it than slow steps do."""
_MOST_FUNCTIONS_NAMED = 4
_FEWER = 10
_SIGNS_OF_A_ROLLOUT = (
    "torch/distributions/categorical",
    "torch/distributions/normal",
    "gymnasium/",
    "gym/",
    "rollout",
)
"""In reinforcement learning, the work between two rounds of updates makes the training data."""
_TORCH_SAVE = re.compile(r".*torch/serialization\.py\(\d+\): save")


class PeriodicWork(Cause):
    name = "periodic_work"
    order = 40
    example = """
        model = nn.Linear(512, 512)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        validation = torch.ones(16, 256, 512)

        def run():
            for step in range(1, 81):
                model(torch.ones(64, 512)).mean().backward()
                optimizer.step()
                if step % (6 if SLOW else 60) == 0:
                    with torch.no_grad():
                        model(validation).mean()  # cause
    """

    def find(self, case: Case) -> Diagnosis | None:
        account = case.account
        usual_ns = np.quantile(case.wall, 0.4)
        is_slow = case.wall > max(_SLOWER * usual_ns, usual_ns + _LEAST_EXTRA_NS)
        if not account.stacks.are_known or np.count_nonzero(is_slow) < 2:
            return None
        in_ordinary = account.by_frame(_time_of(case, case.wall <= usual_ns))
        in_slow = account.by_frame(_time_of(case, is_slow))
        is_extra = _RARER * in_ordinary / np.count_nonzero(case.wall <= usual_ns) <= in_slow / is_slow.sum()
        is_extra &= (in_slow > 0) & ~case.functions.is_importing
        is_extra[NONE] = False
        phases = account.phases
        other_work = (
            phases["optimizer"] | phases["communication"] | phases["compile"] | case.timetable.gc_pauses
        )
        extra = account.at_frames(is_extra) - other_work - account.core_waits
        is_periodic = is_slow & (extra.between(case.start, case.end) >= _LEAST_PART_OF_A_STEP * case.wall)
        cost = case.unclaimed(extra & _time_of(case, is_periodic))
        times = np.count_nonzero(np.diff(is_periodic, prepend=False) & is_periodic)
        # A second model that is trained now and then is no overhead, and a slow batch has its own cause.
        is_other = (
            4 * (cost & phases["backward"]).total > cost.total
            or (cost & phases["data"]).total > 0.8 * cost.total
        )
        if (
            times < 2
            or is_other
            or case.share(cost) < _LEAST_SHARE
            or not case.is_large(cost, _LEAST_SHARE / 2)
        ):
            return None
        by_frame = account.by_frame(cost)
        where, calls = _place(case, by_frame, in_ordinary)
        is_rollout = by_frame[case.functions.inside(*_SIGNS_OF_A_ROLLOUT) != NONE].any()
        if is_rollout and not re.search("eval|valid|test|save", " ".join(calls)):
            return None
        count = int(is_periodic.sum())
        each = format_time(cost.total / count / 1000)
        is_checkpoint = any("save" in name and "evaluate" not in name for name in calls)
        advice = f"Unless the training needs this work, do it {_FEWER} times less often, or on less data."
        if is_checkpoint:
            advice = f"Save {_FEWER} times less often, or write the file in the background."
        through = f", in {' > '.join(calls[:_MOST_FUNCTIONS_NAMED])}" if calls else ""
        detail = f"{count:,} slow steps of {case.step_count:,} do {each} of extra work each{through}."
        outside_ops = cost - account.states[State.OP]
        below = case.library_function(outside_ops) if 2 * outside_ops.total > cost.total else ""
        after_steps = (extra & case.steps.run) - Intervals.of([(0, case.end[-1])])
        return Diagnosis(
            cost=cost,
            saved_ns=(cost.total + after_steps.total) * (1 - 1 / min(count + bool(after_steps), _FEWER)),
            where=where,
            detail=f"{detail} {below}".strip(),
            advice=advice,
        )


def _time_of(case: Case, is_chosen: Array) -> Intervals:
    return Intervals.covering(case.start[is_chosen], case.end[is_chosen])


def _place(case: Case, times: Array, in_ordinary: Array) -> tuple[str, list[str]]:
    """Return the user's innermost line that only the extra work runs, and the functions that lead to that work."""
    functions = case.functions
    ordinary_frames = {
        frame for leaf in np.flatnonzero(in_ordinary[:-1]).tolist() for frame in functions.path(leaf)
    }
    ordinary_names = {functions.names[frame] for frame in ordinary_frames}
    is_new = functions.marked(lambda name: name not in ordinary_names)
    own = functions.nearest(is_new & functions.is_users)
    where = (
        functions.largest(np.where(own != NONE, functions.users[own], functions.place), times)
        or "the slow steps"
    )
    path = functions.path(int(times[:-1].argmax()))
    parting = next((depth for depth, frame in enumerate(path) if frame not in ordinary_frames), len(path))
    outside_torch = [frame for frame in path[parting + 1 :] if functions.outside_torch[frame] == frame]
    calls = [function_of(functions.names[frame]) for frame in outside_torch if is_new[frame]]
    if any(_TORCH_SAVE.fullmatch(functions.names[frame]) for frame in path):
        calls.append("torch.save")
    return where, list(dict.fromkeys(calls))
