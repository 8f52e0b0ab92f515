"""Memory that grows step after step."""

from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.trace.tables import Allocations, Array

LEAST_STEPS = 5
_LEAST_BYTES_PER_STEP = 4096


class Leak(NamedTuple):
    bytes_per_step: int
    allocations: Array
    """The rows of those that it consists of."""


def _by_address(made: Allocations, rows: Array) -> tuple[Array, Array]:
    """The order that keeps each address's rows together, and whether each has the address of the next."""
    address = made.address[rows] << 4 ^ made.device_index[rows]
    order = np.argsort(address, kind="stable")
    return order, np.diff(address[order]) == 0


def _unfreed(made: Allocations, rows: Array) -> Array:
    """Among rows that are in order of time."""
    order, goes_on = _by_address(made, rows)
    last = rows[order[np.append(~goes_on, True)[: len(rows)]]]
    found: Array = last[made.bytes[last] > 0]
    return found


def _lasting(steps: Steps, rows: Array) -> Array:
    """Without the blocks that go by the next step, whose sizes follow the batch's."""
    made = steps.timetable.trace.allocations
    order, goes_on = _by_address(made, rows)
    size, step = made.bytes[rows[order]], steps.start.searchsorted(made.time[rows[order]], "right")
    is_brief = goes_on & (size[:-1] > 0) & (size[1:] < 0) & (np.diff(step) <= 1)
    return np.delete(rows, np.append(order[:-1][is_brief], order[1:][is_brief]))


def _growth(made: Allocations, rows: Array, edges: Array) -> Array:
    return np.diff(np.append(0, np.cumsum(made.bytes[rows]))[made.time[rows].searchsorted(edges)])


def _is_steady(by_third: Array, steps: int) -> bool:
    return bool(by_third.sum() >= steps * _LEAST_BYTES_PER_STEP and by_third.min() * 5 >= by_third.max())


def find_leak(steps: Steps) -> Leak | None:
    """The first step may still fill caches, and the last one's tensors have had no time to go."""
    timetable, middle = steps.timetable, steps.counted[1:-1]
    made = timetable.trace.allocations
    if not len(made) or len(steps.counted) < LEAST_STEPS or timetable.trace.info.windows:
        return None
    edges = np.array([*(steps.start[part[0]] for part in np.array_split(middle, 3)), steps.end[middle[-1]]])
    count = int(middle[-1] - middle[0] + 1)
    rows = np.flatnonzero(~made.failed)
    rows = rows[np.argsort(made.time[rows], kind="stable")]
    at_edges = made.time[rows].searchsorted(edges)
    growth = _growth(made, rows, edges)

    # Only up to the last op: a list that is cleared as the loop ends has still grown all along.
    ops = timetable.in_torch
    until = ops.end[ops.end <= steps.end[steps.counted[-1]]].max(initial=edges[-1])
    kept = _unfreed(made, rows[at_edges[0] : made.time[rows].searchsorted(until)])
    kept = kept[made.time[kept] < edges[-1]]
    by_third = np.bincount(edges.searchsorted(made.time[kept], "right") - 1, made.bytes[kept], 3)
    if _is_steady(by_third, count):
        # A ring of outputs frees as much as it keeps.
        net = max(growth.sum(), _growth(made, _lasting(steps, rows), edges).sum())
        if net * 2 >= by_third.sum():
            return Leak(round(by_third.sum() / count), kept)

    # One tensor that is replaced by a longer one. Outside training, that is how a decoder's cache works.
    if len(timetable.backward) and _is_steady(growth, count):
        before, after = (_unfreed(made, rows[:at]) for at in at_edges[[0, -1]])
        grown = after[~np.isin(made.bytes[after], made.bytes[before])]
        return Leak(round(growth.sum() / count), grown) if len(grown) else None
    return None
