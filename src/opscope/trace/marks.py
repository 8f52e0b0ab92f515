"""Marks are the arrows, counters and process names of a JSON trace. They are kept so that an export has them."""

import json

import numpy as np

from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array, positions_in
from opscope.trace.trace import Trace

ARROW_PHASES = "stf"
"""The Chrome format's letters for the start, a step and the finish of an arrow. "M" is for metadata."""


def has_phase(trace: Trace, phases: str) -> Array:
    return np.isin(trace.marks.phase, [ord(phase) for phase in phases])


def _dense_numbers(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def same_moments(tracks: Array, times: Array, wanted_tracks: Array, wanted_times: Array) -> Array:
    """Return the position of each wanted pair of a track and a time among the given pairs, or NONE."""
    time = _dense_numbers(np.concatenate([times, wanted_times]))
    keys = np.concatenate([tracks, wanted_tracks]).astype(np.int64) * len(time) + time + 1
    return positions_in(keys[: len(times)], keys[len(times) :])


def flow_numbers(trace: Trace) -> Array:
    """Number the arrows from 1. Marks with the same category and id get the same number."""
    categories: Numbering[str | None] = Numbering()
    heads, head = np.unique(trace.marks.head, return_inverse=True)
    category = np.array([categories[json.loads(trace.texts[text]).get("cat")] for text in heads], np.int64)
    return _dense_numbers(category[head] * len(trace.marks) + _dense_numbers(trace.marks.id)) + 1


def flow_pairs(trace: Trace) -> tuple[Array, Array]:
    """Return the rows where arrows begin, and the rows where they end."""
    numbers = flow_numbers(trace)
    targets = np.flatnonzero(has_phase(trace, "tf"))
    sources = positions_in(np.where(has_phase(trace, "s"), numbers, 0), numbers[targets])
    return sources[sources != NONE], targets[sources != NONE]
