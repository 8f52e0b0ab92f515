"""Looks inside a check, through a copy of the guards that has a probe after each source's own guards.

A copy cannot be timed from outside. After a check, Dynamo empties its table of the tensors seen: the original
does so once, and a copy once per tensor. That comes after the last probe, so probes do not see it.
"""

from functools import partial
from typing import Any

import numpy as np

from opscope.activity_profilers import build
from opscope.guards import dynamo
from opscope.guards.sources import Source, in_order, sources_of
from opscope.trace.tables import Array

_IDLE_PROBES = 17  # in a row, with nothing between them, to learn what a probe costs


def _copy(root: Any, sources: list[Source]) -> tuple[Any, list[Any]]:
    """A root with only these sources, and its manager for each of them."""
    copy = dynamo.copy_of(root, [source.manager for source in sources])
    return copy, [source.manager for source in in_order(sources_of(copy))]


def up_to_failure(root: Any, sources: list[Source], variables: dict[str, Any]) -> list[Source] | None:
    """The sources that pass, followed by the one that fails.

    Empty if the global state fails, which is checked first. None if all pass, though a final guard may fail.
    """
    passed: set[int] = set()

    def note(number: int, value: object) -> bool:
        passed.add(number)
        return True

    copy, managers = _copy(root, sources)
    for number, manager in enumerate([copy, *managers]):
        if dynamo.takes_more_guards(manager):
            dynamo.add_guard(manager, partial(note, number))
    dynamo.real_check(copy)(variables)
    if not dynamo.has_failed(copy):
        return None
    if not passed:
        return []
    sources_passed = max(passed)  # the root is number 0
    for index in range(sources_passed, len(sources)):
        if dynamo.takes_more_guards(managers[index]) or dynamo.has_failed(managers[index]):
            return sources[: index + 1]
    return sources


def own_times(
    root: Any, sources: list[Source], variables: dict[str, Any], evict_bytes: int
) -> dict[Source, float]:
    """Microseconds to reach each source and run its own guards. They must pass, and be in checking order."""
    native = build.load()
    copy, managers = _copy(root, sources)
    stamps = np.zeros(_IDLE_PROBES + len(sources), np.int64)
    for index in range(_IDLE_PROBES):
        dynamo.add_guard(copy, native.make_probe(stamps[index : index + 1]))
    for slot, manager in enumerate(managers, _IDLE_PROBES):
        if dynamo.takes_more_guards(manager):
            dynamo.add_guard(manager, native.make_probe(stamps[slot : slot + 1]))

    check, rounds = dynamo.real_check(copy), []
    check(variables)  # from now on it skips the constants in unchanged dicts, as the original does
    for _ in range(9 if evict_bytes else 64):
        stamps[:] = 0
        native.time_calls((check,), variables, 1, 1, evict_bytes)
        rounds.append(stamps.copy())
    all_stamps = np.array(rounds)
    (fired,) = np.nonzero(all_stamps.all(axis=0))
    gaps_us = _typical(np.diff(all_stamps[:, fired])) / 1000
    probe_us = np.median(gaps_us[: _IDLE_PROBES - 1])

    times = dict.fromkeys(sources, 0.0)
    start = 0
    for slot, gap_us in zip(fired[_IDLE_PROBES:].tolist(), gaps_us[_IDLE_PROBES - 1 :], strict=True):
        # A source that was skipped, or that takes no probe, shares the gap in which it lies.
        end = slot - _IDLE_PROBES + 1
        for source in sources[start:end]:
            times[source] = max(float(gap_us - probe_us), 0) / (end - start)
        start = end
    return times


def _typical(rounds: Array) -> Array:
    """Each column's mean without its outliers. A median would be no finer than the clock's tick."""
    quarter = len(rounds) // 4
    middle: Array = np.sort(rounds, axis=0)[quarter : len(rounds) - quarter].mean(axis=0)
    return middle
