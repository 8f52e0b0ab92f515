"""The arrows, counters and names of a JSON trace, which are kept for its export."""

import json

import numpy as np

from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array, positions_in
from opscope.trace.trace import Trace


def has_phase(trace: Trace, phases: str) -> Array:
    return np.isin(trace.marks.phase, [ord(phase) for phase in phases])


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def same_moments(tracks: Array, times: Array, wanted_tracks: Array, wanted_times: Array) -> Array:
    """For each wanted pair of a track and a time, where it is among the others, or NONE."""
    time = _ranks(np.concatenate([times, wanted_times]))
    keys = np.concatenate([tracks, wanted_tracks]).astype(np.int64) * len(time) + time + 1
    return positions_in(keys[: len(times)], keys[len(times) :])


def flow_numbers(trace: Trace) -> Array:
    """From 1, the same for all marks of one category and id."""
    marks = trace.marks
    categories: Numbering[str | None] = Numbering()
    heads, head = np.unique(marks.head, return_inverse=True)
    category = np.array(
        [categories[json.loads(trace.texts[one]).get("cat")] for one in heads.tolist()], np.int64
    )
    numbers: Array = _ranks(category[head] * len(marks) + _ranks(marks.id)) + 1
    return numbers


def flow_pairs(trace: Trace) -> tuple[Array, Array]:
    """The rows where arrows begin, and those where they end."""
    numbers, targets = flow_numbers(trace), np.flatnonzero(has_phase(trace, "tf"))
    sources = positions_in(np.where(has_phase(trace, "s"), numbers, 0), numbers[targets])
    return sources[sources != NONE], targets[sources != NONE]
