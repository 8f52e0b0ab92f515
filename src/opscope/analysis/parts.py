"""Cuts a profile to a part, which keeps what only the whole profile can tell: steps, phases, lines and memory."""

import numpy as np

from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.allocations.carrying import with_blocks_in_windows, with_earlier_blocks
from opscope.trace.contents import KeptSteps
from opscope.trace.processes import by_process
from opscope.trace.selection import between, within_label
from opscope.trace.trace import Trace


def part_within(trace: Trace, label: str) -> Trace:
    """Return what ran during a label or an op."""
    part = within_label(trace, label)
    part = part.with_info(window_phases=_phases_around(Timetable(part), Timetable(trace)))
    return with_blocks_in_windows(part, trace)


def _phases_around(part: Timetable, whole: Timetable) -> tuple[str, ...]:
    """Return the phase that encloses each window, or nothing for a window in none."""
    start, end = np.array(part.trace.info.windows).T
    phases = np.full(len(start), "", object)
    if part.main_track in (whole.main_track, *whole.autograd_tracks):
        for phase, moments in (
            ("backward", whole.backward),
            ("optimizer", whole.optimizer),
            ("data", whole.data),
        ):
            phases[moments.between(start, end) == end - start] = phase
    return tuple(phases) if phases.any() else ()


def part_between(trace: Trace, steps: Steps, start_ns: int, end_ns: int) -> Trace:
    """The steps that lie mostly inside keep their numbers. If none does, the part may have steps of its own."""
    part = with_earlier_blocks(between(trace, start_ns, end_ns), trace)
    if len(by_process(trace)) > 1:
        return part
    has_joined_threads = steps.timetable.trace is not trace
    if trace.tracks and not has_joined_threads:
        part = part.with_info(main_track=steps.timetable.main_track)
    start = steps.start.clip(start_ns, end_ns)
    end = steps.end.clip(start_ns, end_ns)
    is_kept = 2 * (end - start) > steps.end - steps.start
    if steps.definition == WHOLE or not is_kept.any():
        return part
    bounds = zip(start[is_kept].tolist(), end[is_kept].tolist(), steps.numbers[is_kept].tolist(), strict=True)
    return part.with_info(kept_steps=KeptSteps(steps.definition, steps.are_guessed, tuple(bounds)))
