"""Times the parts of a check, in a copy of the guards that has a probe after each source's own guards.

A copy cannot be timed from outside. After a check, Dynamo empties its table of seen tensors. The original does that
once, but a copy does it once per tensor. This happens after the last probe, so the probes do not measure it.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from opscope.activity_profilers.native import build
from opscope.guards import dynamo
from opscope.guards.sources import Source, in_order, sources_of
from opscope.trace.tables import Array

_IDLE_PROBES = 17  # these run in a row, with nothing between them, to measure the cost of a probe
_WARM_ROUNDS = 64
COLD_ROUNDS = 9  # each one flushes the CPU caches, which is slow


def _copy(root: Any, sources: list[Source]) -> tuple[Any, list[Any]]:
    """Return a copy of the root with only these sources, and the copy's manager for each source."""
    copy = dynamo.copy_of(root, [source.manager for source in sources])
    return copy, [source.manager for source in in_order(sources_of(copy))]


def up_to_failure(root: Any, sources: list[Source], variables: dict[str, Any]) -> list[Source] | None:
    """Return the sources that pass, followed by the one that fails.

    The list is empty if the global state fails, which is checked first. None means that all sources pass.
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
    """Return the microseconds to reach each source and run its guards. They must pass, in the order given."""
    times = dict.fromkeys(sources, 0.0)
    gaps_us = _gaps(root, sources, range(len(sources)), variables, evict_bytes)
    if not any(gaps_us.values()):
        return times
    # Probes also slow the guards between them, so the sum is taken from a copy that has only the last probe.
    all_us = sum(_gaps(root, sources, [max(gaps_us)], variables, evict_bytes).values())
    scale = all_us / sum(gaps_us.values())
    start = 0
    for index, gap_us in gaps_us.items():
        # A source that was skipped, or that takes no probe, shares the gap in which it lies.
        sharing = sources[start : index + 1]
        times |= dict.fromkeys(sharing, gap_us * scale / len(sharing))
        start = index + 1
    return times


def _gaps(
    root: Any, sources: list[Source], probed: Iterable[int], variables: dict[str, Any], evict_bytes: int
) -> dict[int, float]:
    """Return the microseconds since the previous probe, for each index in `probed` whose probe runs."""
    native = build.load()
    copy, managers = _copy(root, sources)
    stamps = np.zeros(_IDLE_PROBES + len(sources), np.int64)
    idle_stamps, source_stamps = np.split(stamps, [_IDLE_PROBES])
    for index in range(_IDLE_PROBES):
        dynamo.add_guard(copy, native.make_probe(idle_stamps[index : index + 1]))
    for index in probed:
        if dynamo.takes_more_guards(managers[index]):
            dynamo.add_guard(managers[index], native.make_probe(source_stamps[index : index + 1]))

    check = dynamo.real_check(copy)
    rounds = []
    check(variables)  # from now on it skips the constants in unchanged dicts, as the original does
    for _ in range(COLD_ROUNDS if evict_bytes else _WARM_ROUNDS):
        stamps[:] = 0
        native.time_calls((check,), variables, 1, 1, evict_bytes)
        rounds.append(stamps.copy())
    all_stamps = np.array(rounds)
    (fired,) = np.nonzero(all_stamps.all(axis=0))
    gaps_us = _typical(np.diff(all_stamps[:, fired])) / 1000
    idle_us, source_us = np.split(gaps_us, [_IDLE_PROBES - 1])
    indexes = fired[_IDLE_PROBES:] - _IDLE_PROBES
    without_probes_us = np.maximum(source_us - np.median(idle_us), 0)
    return dict(zip(indexes.tolist(), without_probes_us.tolist(), strict=True))


def _typical(rounds: Array) -> Array:
    """Return each column's mean without its outliers. A median could be no finer than the clock's tick."""
    quarter = len(rounds) // 4
    middle: Array = np.sort(rounds, axis=0)[quarter : len(rounds) - quarter].mean(axis=0)
    return middle
