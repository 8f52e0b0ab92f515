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
_ORDINARY_STEPS = 0.4  # the part of the steps that is surely ordinary
_SLOWER = 1.5
_MOSTLY = 0.8
_NEARLY_ALL = 0.98
_LEAST_EXTRA_NS = 5_000_000
_LEAST_PART_OF_A_STEP = 0.25
_RARER = 200
"""A call path is extra work if ordinary steps spend this many times less in it than slow steps do."""
_MOST_FUNCTIONS_NAMED = 4
_FEWER = 10
_FETCHES_OF_A_NEW_EPOCH = 2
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
        usual_ns = np.quantile(case.wall, _ORDINARY_STEPS)
        is_slow = case.wall > max(_SLOWER * usual_ns, usual_ns + _LEAST_EXTRA_NS)
        if case.steps.has_stages:  # A prefill is the work itself.
            return None
        if not case.account.stacks.are_known or np.count_nonzero(is_slow) < 2:
            return None
        in_ordinary = _time_per_step(case, case.wall <= usual_ns)
        extra = _extra_work(case, in_ordinary, _time_per_step(case, is_slow))
        extra -= _done_once(case, extra & _time_of(case, is_slow))
        is_periodic = is_slow & (extra.between(case.start, case.end) >= _LEAST_PART_OF_A_STEP * case.wall)
        cost = case.unclaimed(extra & _time_of(case, is_periodic))
        recurs = np.count_nonzero(np.diff(is_periodic, prepend=False) & is_periodic) >= 2
        if not recurs or case.share(cost) < _LEAST_SHARE or not case.is_large(cost, _LEAST_SHARE / 2):
            return None
        where, calls = _place(case, case.account.by_frame(cost), in_ordinary)
        if _is_training_itself(case, cost, calls):
            return None
        count = int(is_periodic.sum())
        after_steps = (extra & case.steps.run) - Intervals.of([(0, case.end[-1])])
        advice = f"Unless the training needs this work, do it {_FEWER} times less often, or on less data."
        if any("save" in name and "evaluate" not in name for name in calls):
            advice = f"Save {_FEWER} times less often, or write the file in the background."
        return Diagnosis(
            cost=cost,
            saved_ns=(cost.total + after_steps.total) * (1 - 1 / min(count + bool(after_steps), _FEWER)),
            where=where,
            detail=_describe(case, cost, count, calls),
            advice=advice,
        )


def _time_per_step(case: Case, is_chosen: Array) -> Array:
    """Return the mean time that the chosen steps spend at each frame."""
    return np.asarray(case.account.by_frame(_time_of(case, is_chosen)) / np.count_nonzero(is_chosen))


def _extra_work(case: Case, in_ordinary: Array, in_slow: Array) -> Intervals:
    """Return the time on call paths that only the slow steps have."""
    account = case.account
    is_extra = (in_slow > _RARER * in_ordinary) & ~case.functions.is_importing
    is_extra[NONE] = False
    phases = account.phases
    other_causes = (
        phases["optimizer"] | phases["communication"] | phases["compile"] | case.timetable.gc_pauses
    )
    return account.at_frames(is_extra) - other_causes - account.core_waits


def _done_once(case: Case, extra: Intervals) -> Intervals:
    """Return the time of the lines whose extra work is nearly all in one step. It cannot be done less often."""
    account = case.account
    place = case.functions.place
    segment, lengths = account.overlaps(extra)
    line = place[account.segments.frame[segment]] % len(place)
    step = case.start.searchsorted(account.segments.edges[segment], "right")
    pairs, pair = np.unique(step * len(place) + line, return_inverse=True)
    in_largest_step = np.zeros(len(place))
    np.maximum.at(in_largest_step, pairs % len(place), np.bincount(pair, lengths))
    is_done_once = in_largest_step > _NEARLY_ALL * np.bincount(line, lengths, len(place))
    return account.at_frames(is_done_once[place])


def _is_a_slow_batch(case: Case, cost: Intervals) -> bool:
    """An evaluation may also mostly wait for data, but its step fetches more batches than the others."""
    if (cost & case.account.phases["data"]).total <= _MOSTLY * cost.total:
        return False
    fetches = case.timetable.data.start
    batches = fetches.searchsorted(case.end) - fetches.searchsorted(case.start)
    is_affected = cost.between(case.start, case.end) > 0
    return bool(np.median(batches[is_affected]) <= np.median(batches) + _FETCHES_OF_A_NEW_EPOCH)


def _is_training_itself(case: Case, cost: Intervals, calls: list[str]) -> bool:
    """Recognize a second model that is trained now and then, a slow batch, and a rollout."""
    if (cost & case.account.phases["backward"]).total > cost.total / 4 or _is_a_slow_batch(case, cost):
        return True
    samples_actions = case.account.by_frame(cost)[case.functions.inside(*_SIGNS_OF_A_ROLLOUT) != NONE].any()
    return bool(samples_actions and not re.search("eval|valid|test|save", " ".join(calls)))


def _describe(case: Case, cost: Intervals, count: int, calls: list[str]) -> str:
    each = format_time(cost.total / count / 1000)
    through = f", in {' > '.join(calls[:_MOST_FUNCTIONS_NAMED])}" if calls else ""
    detail = f"{count:,} slow steps of {case.step_count:,} do {each} of extra work each{through}."
    outside_ops = cost - case.account.states[State.OP]
    if 2 * outside_ops.total > cost.total:
        return f"{detail} {case.library_function(outside_ops)}".strip()
    return detail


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
