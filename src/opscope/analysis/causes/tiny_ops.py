"""A Python loop runs very many small ops, as a loop over the samples of a batch does."""

import numpy as np

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE, Array
from opscope.units import format_time

_LEAST_REPEATS = 48
_LEAST_SAMPLES = 12
_LEAST_GUESSED_STEPS = 500
_LONGEST_NS = 60_000
"""The most that a tiny op takes, with its Python and its backward pass."""
_LEAST_SHARE = 0.25
_LEAST_NS_AT_A_TIME = 2_000_000
_REMOVABLE = 0.92


class TinyOps(Cause):
    name = "tiny_ops"
    order = 68
    example = """
        model = nn.Linear(256, 256)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

        def loss_of(outputs):
            if not SLOW:
                return outputs.square().sum(1).sqrt().sum()
            return sum(row.square().sum().sqrt() for row in outputs)  # cause

        def run():
            for _ in range(30):
                loss_of(model(torch.ones(256, 256))).backward()
                optimizer.step()
    """

    def find(self, case: Case) -> Diagnosis | None:
        account = case.account
        if case.uses_device or not account.stacks.are_known:  # On a device, this is launch_bound.
            return None
        rows = case.forward_ops[account.stacks.of_spans[case.forward_ops] != NONE]
        frames = account.stacks.of_spans[rows]
        # If the steps are guessed, they may be the iterations of the loop.
        is_loop_of_steps = case.steps.are_guessed and case.step_count >= _LEAST_GUESSED_STEPS
        is_in_loop = _repeating(case, rows, 0.5 if is_loop_of_steps else _least_repeats(case, rows))
        if not is_in_loop.any():
            return None
        ops = np.bincount(frames, minlength=len(is_in_loop))
        available = case.unclaimed(case.time - account.phases["data"] - account.core_waits)
        is_in_loop &= account.by_frame(available) <= _LONGEST_NS * ops
        # The Python around these ops is at the same lines, but in other calls.
        is_around = np.isin(case.functions.place, case.functions.place[is_in_loop]) & (ops == 0)
        cost = (account.at_frames(is_in_loop | is_around) & available) - account.long_gaps
        if not case.is_large(cost, _LEAST_SHARE, 0 if is_loop_of_steps else _LEAST_NS_AT_A_TIME):
            return None
        total = ops[is_in_loop].sum()
        amount = f"{total:,} ops" if is_loop_of_steps else f"{total / case.step_count:,.0f} ops in each step"
        return Diagnosis(
            cost=cost,
            saved_ns=_REMOVABLE * cost.total,
            where=case.place(cost),
            detail=f"A loop runs {amount}, with {format_time(cost.total / total / 1000)} for each.",
            advice="Replace the loop with ops on whole tensors, or for a list of tensors with torch._foreach_ ops. "
            "If each iteration needs the one before it, use a larger batch.",
        )


def _repeating(case: Case, rows: Array, times_per_step: float) -> Array:
    """Return whether each frame runs one of the ops that often."""
    frames = case.account.stacks.of_spans[rows].astype(np.int64)
    calls, counts = np.unique(frames << 32 | case.timetable.name[rows], return_counts=True)
    is_repeating = np.zeros(len(case.functions.names), bool)
    is_repeating[calls[counts >= times_per_step * case.step_count] >> 32] = True
    return is_repeating


def _least_repeats(case: Case, rows: Array) -> int:
    """A short loop may be over the layers of a model, unless the user's code takes a tensor apart."""
    frames = case.account.stacks.of_spans
    is_own = np.append(case.functions.is_users, False)
    named = (case.timetable.named(name) for name in ("aten::select", "aten::unbind"))
    selects, splits = (own[np.isin(own, rows, kind="table")] for own in named)
    picks_samples = (_repeating(case, selects, _LEAST_SAMPLES) & is_own).any()
    iterates = np.count_nonzero(case.functions.inside("): __iter__")[frames[splits]] != NONE)
    return _LEAST_SAMPLES if picks_samples or 2 * iterates >= case.step_count else _LEAST_REPEATS
