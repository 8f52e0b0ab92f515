"""Reduces a profile to one figure per step, for each thing that `opscope diff` compares."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import DEVICE_WORK, Meaning
from opscope.trace.records import HOST_MEMORY, DeviceType
from opscope.trace.selection import caused_at
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

WALL, PYTHON, SELF_CPU, CALLS, DEVICE, PEAK = "Wall", "Python", "Self CPU", "Calls", "Device", "Peak memory"
TOTAL = "(total)"
_MOST_STEPS = 500


class Key(NamedTuple):
    measure: str
    name: str


@dataclass
class Samples:
    """The figures of one profile, in microseconds, calls or bytes. A peak has one figure for all steps."""

    per_step: dict[Key, Array]
    in_all: dict[Key, Array]
    """The same figures, with the whole profile taken as one step."""
    definition: str
    steps: int
    has_failed: bool
    around_us: float | None
    """If the steps are guessed, the time of the work before the first step and from the start of the last."""

    @property
    def has_ops(self) -> bool:
        return bool(self.in_all[Key(CALLS, TOTAL)].any())

    @property
    def measures(self) -> set[str]:
        return {key.measure for key in self.in_all}


def _peaks(trace: Trace) -> dict[Key, Array]:
    """Return each device's peak memory. On the CPU, only blocks allocated during the recording count."""
    allocations = trace.allocations
    peaks = {}
    device = allocations.device_type.astype(np.int32) * 256 + allocations.device_index + 1
    for number in np.unique(device).tolist():
        kind, index = divmod(number, 256)
        rows = np.flatnonzero((device == number) & ~allocations.failed)
        rows = rows[np.argsort(allocations.time[rows], kind="stable")]
        peak = np.cumsum(allocations.bytes[rows]).max(initial=0)
        if kind not in HOST_MEMORY:
            peak = max(peak, allocations.total_allocated[rows].max(initial=0))
        name = next((known.name.lower() for known in DeviceType if known.value == kind), str(kind))
        peaks[Key(PEAK, f"{name}:{index - 1}" if index else name)] = np.array([peak])
    return peaks


def _by_name(
    timetable: Timetable, measure: str, rows: Array, step: Array, amounts: Array, steps: int
) -> dict[Key, Array]:
    is_in_step = step[rows] != NONE
    rows, amounts = rows[is_in_step], amounts[is_in_step]
    names, name = np.unique(timetable.name[rows], return_inverse=True)
    sums = np.bincount(name * steps + step[rows], amounts, len(names) * steps).reshape(-1, steps)
    return {Key(measure, timetable.names[code]): row for code, row in zip(names.tolist(), sums, strict=True)}


def _figures(steps: Steps, start: Array, end: Array, wall: Array) -> dict[Key, Array]:
    timetable = steps.timetable
    trace, tree, count = timetable.trace, timetable.trace.tree, len(start)
    caused = caused_at(trace)
    step = start.searchsorted(caused, "right") - 1
    step[caused > end[step]] = NONE
    is_counted = tree.is_torch_range & ~tree.folded & ~timetable.spans.is_async
    # A step label's self time counts as Python, and a wait is really the time of a device or of another rank.
    ranges = np.flatnonzero(
        is_counted & ~timetable.means(Meaning.STEP, Meaning.SYNCHRONIZE, Meaning.COLLECTIVE)
    )
    ops, work = np.flatnonzero(is_counted & timetable.means(Meaning.OP)), timetable.rows(*DEVICE_WORK)
    figures = {
        Key(WALL, TOTAL): wall / 1000,
        Key(PYTHON, TOTAL): steps.account.phases["python"].between(start, end) / 1000,
    }
    timed = [
        (SELF_CPU, ranges, tree.self_cpu_ns[ranges] / 1000),
        (CALLS, ops, np.ones(len(ops))),
        (DEVICE, work, (timetable.spans.end[work] - timetable.spans.start[work]) / 1000),
    ]
    if not len(work) and "device_ns" in timetable.spans.stored:  # CUDA events timed the ops.
        timed[-1] = (DEVICE, ranges, tree.self_device_ns[ranges] / 1000)
    for measure, rows, amounts in timed:
        by_name = _by_name(timetable, measure, rows, step, amounts, count)
        if by_name or measure != DEVICE:
            figures |= {Key(measure, TOTAL): sum(by_name.values(), np.zeros(count))} | by_name
    return figures


def _around_us(steps: Steps) -> float:
    before_first, before_last = steps.work.before(steps.start[[0, -1]]).tolist()
    return float(before_first + steps.work.total - before_last) / 1000


def samples_of(trace: Trace) -> Samples:
    timetable = Timetable(trace)
    steps, peaks, info = Steps(timetable), _peaks(trace), trace.info
    taken = steps.counted[np.unique(np.linspace(0, len(steps.counted) - 1, _MOST_STEPS).astype(np.intp))]
    device_start, device_end = steps.on_device
    wall = steps.wall if info.windows else device_end - device_start
    whole = np.array([info.start_ns]), np.array([info.end_ns]), np.array([timetable.whole.total])
    return Samples(
        per_step=_figures(steps, steps.start[taken], steps.end[taken], wall[taken]) | peaks,
        in_all=_figures(steps, *whole) | peaks,
        definition=steps.definition,
        steps=len(steps.counted),
        has_failed=info.has_failed,
        around_us=_around_us(steps) if steps.are_guessed else None,
    )
