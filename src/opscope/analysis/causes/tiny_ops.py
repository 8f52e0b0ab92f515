"""A Python loop runs very many small ops, as a loop over the samples of a batch does."""

import numpy as np

from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.tables import NONE
from opscope.units import format_time

_LEAST_REPEATS = 48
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
        rows = case.forward_ops
        frames = account.stacks.of_spans[rows]
        rows = rows[frames != NONE]
        frames = frames[frames != NONE]
        # An op that repeats on one call path is in a loop. If the steps are guessed, they may be that loop.
        is_loop_of_steps = case.steps.are_guessed and case.step_count >= _LEAST_GUESSED_STEPS
        calls, counts = np.unique(
            frames.astype(np.int64) << 32 | case.timetable.name[rows], return_counts=True
        )
        least = case.step_count / 2 if is_loop_of_steps else _LEAST_REPEATS * case.step_count
        if not (counts >= least).any():
            return None
        count = len(case.functions.names)
        is_in_loop = np.zeros(count, bool)
        is_in_loop[calls[counts >= least] >> 32] = True
        ops = np.bincount(frames, minlength=count)
        outside_phases = case.unclaimed(case.time - account.phases["data"] - account.core_waits)
        is_in_loop &= account.by_frame(outside_phases) <= _LONGEST_NS * ops
        # The Python around these ops is at the same lines, but in other calls.
        is_line = np.zeros(count, bool)
        is_line[case.functions.place[is_in_loop]] = True
        cost = account.at_frames(is_in_loop | (is_line[case.functions.place] & (ops == 0))) & outside_phases
        cost -= account.long_gaps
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
