"""Finds resident memory that grows in every step, whether or not tensors hold it."""

from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.trace.tables import Array
from opscope.trace.trace import Trace

_PARTS = 6
_PARTS_THAT_MAY_REUSE = 2  # At first, a leak fills the memory that the start-up has freed.
_LEAST_STEPS = 2 * _PARTS
_LEAST_BYTES = 32 << 20
"""A healthy heap creeps upwards by less than this, as it fragments."""
_SURELY_NO_FRAGMENTATION = 128 << 20
_EVEN = 0.6
_BYTES_PER_EVENT = {"spans": 64, "calls": 48, "allocations": 128, "samples": 256}
_BYTES_PER_DEVICE_EVENT = 1024


class Growth(NamedTuple):
    bytes_per_step: int
    times: Array
    """When the memory reached a new peak. `amounts` says by how much."""
    amounts: Array


def _own_bytes(trace: Trace) -> int:
    """Return more than the recording itself can have taken."""
    on_device = np.count_nonzero(trace.spans.correlation) * _BYTES_PER_DEVICE_EVENT
    return int(on_device + sum(len(getattr(trace, table)) * size for table, size in _BYTES_PER_EVENT.items()))


def find_growth(steps: Steps) -> Growth | None:
    """Return the growth if it goes on to the last steps. A cache that has filled stops growing before that."""
    trace = steps.timetable.trace
    readings = steps.usage.readings
    if trace.info.profiler != "native" or len(steps.counted) < _LEAST_STEPS or trace.info.windows:
        return None
    # The last step may include the return from the function that held the memory.
    parts = np.array_split(steps.counted[:-1], _PARTS)
    edges = readings.time.searchsorted([*(steps.start[part[0]] for part in parts), steps.end[parts[-1][-1]]])
    if np.diff(edges).min() < 1:
        return None
    # The lowest level of each part leaves out the tensors that live only for a step.
    resident = readings.resident_bytes[: edges[-1]]
    rises = np.diff(np.minimum.reduceat(resident, edges[:-1])) - _own_bytes(trace) / _PARTS
    last_part = np.array_split(resident[edges[-2] :], 2)
    is_still_growing = len(last_part[1]) == 0 or last_part[1].min() - last_part[0].min() > rises.mean() / 8
    late = rises[_PARTS_THAT_MAY_REUSE:]
    is_steady = late.min() >= rises.mean() / 3
    if rises.sum() < _SURELY_NO_FRAGMENTATION:  # A heap that fragments grows in jumps.
        is_steady &= late.min() >= _EVEN * late.max()
    if rises.sum() < _LEAST_BYTES or not is_steady or not is_still_growing:
        return None
    peaks = np.diff(np.maximum.accumulate(resident[edges[0] :]))
    steps_apart = np.diff([part[0] for part in parts])[_PARTS_THAT_MAY_REUSE:]
    bytes_per_step = round(np.median(late / steps_apart))
    return Growth(bytes_per_step, readings.time[edges[0] + 1 : edges[-1]], peaks)
