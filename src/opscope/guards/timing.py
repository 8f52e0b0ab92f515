"""Times one cache entry's guards, whole and by source, each against a copy that lacks just that part."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opscope.activity_profilers import build
from opscope.guards import dynamo
from opscope.trace.tables import Array

_EVICT_BYTES = 64 << 20
_COPIES = 9  # where a copy of the guards lies in memory changes its speed by a tenth or more
_LONG_DICT = 8
_STEADY_US = 1.0  # shorter checks are too noisy to tell a change of speed from
_PLUMBING = re.compile(r"\.(__dict__|_modules|_parameters|_buffers)$")
Pair = tuple[dynamo.Check, dynamo.Check]
"""A check with something, and one without it that has the same binding and the same way in."""


class Timing(NamedTuple):
    median_us: float
    spread_us: float
    """The interquartile range."""


@dataclass
class GuardNode:
    """The guards on one source and on all that is reached through it."""

    source: str
    guards: int
    time_us: float = 0
    children: "list[GuardNode]" = field(default_factory=list)

    @property
    def name(self) -> str:
        """`self.layers[3]` for `L['self']._modules['layers']._modules['3']`."""
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\d+)'\]", r"[\1]", self.source)
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name)
        return "globals" if name == "G" else name.replace("L['self']", "self")


class EntryTimer:
    def __init__(self, root: Any, variables: dict[str, Any], empty: dynamo.Check, cold: bool) -> None:
        self._root, self._variables, self._empty, self._cold = root, variables, empty, cold
        self._time_calls = build.load().time_calls
        self._to_a_tensor = _way_to_a_tensor(root)

    def whole(self) -> Timing:
        return _timing(self._differences([(dynamo.check_of(self._root), self._empty)], rounds=31)[0])

    def by_source(self) -> tuple[Timing, list[GuardNode]]:
        """For guards that pass. The whole and its top level are timed in the same rounds."""
        root, samples = self._root, []
        for _ in range(1 if self._cold else _COPIES):
            pairs = self._pairs_for_children(root, set())
            against_empty = [(dynamo.check_of(root, sources), self._empty) for sources in (None, set[str]())]
            samples.append(self._differences([*against_empty, *pairs]))
        differences = np.concatenate(samples, axis=1)
        timing = _timing(differences[0])
        own, *parts = _parts(differences, timing.median_us)
        nodes = self._nodes(root, set(), pairs, parts)
        nodes.append(GuardNode("global state and shapes", dynamo.own_guards(root), own))
        return timing, sorted(nodes, key=lambda node: -node.time_us)

    def _differences(self, pairs: list[Pair], rounds: int = 9) -> Array:
        """In microseconds, with a row per pair and a column per round."""
        checks = tuple(dict.fromkeys(check for pair in pairs for check in pair))
        how = (1, 9, _EVICT_BYTES) if self._cold else (8, rounds, 0)
        microseconds = np.array(self._time_calls(checks, self._variables, *how)).T / 1000
        taken = dict(zip(checks, microseconds, strict=True))
        return np.array([taken[check] - taken[base] for check, base in pairs])

    def _nodes(
        self, parent: Any, path: set[str], pairs: list[Pair], times_us: list[float]
    ) -> list[GuardNode]:
        """The children of `parent`, which `pairs` have timed, with the levels below them."""
        nodes = []
        for child, pair, time_us in zip(dynamo.children_of(parent), pairs, times_us, strict=True):
            node = GuardNode(dynamo.source_of(child), sum(map(dynamo.own_guards, _subtree(child))), time_us)
            inner_path = path | {node.source}
            if not self._cold and (inner := self._pairs_for_children(child, inner_path)):
                parts = _parts(self._differences([pair, *inner]), time_us)
                node.children = self._nodes(child, inner_path, inner, parts)
            is_plumbing = parent is not self._root and node.children and _PLUMBING.search(node.source)
            nodes += node.children if is_plumbing else [node]
        return sorted(nodes, key=lambda node: -node.time_us)

    def _pairs_for_children(self, parent: Any, path: set[str]) -> list[Pair]:
        """A check pays once for its first tensor, and once for walking a dict to its last guarded entry.

        Both checks of a pair keep those, or each of a hundred layers would be charged for them.
        """
        subtrees = [set(map(dynamo.source_of, _subtree(child))) for child in dynamo.children_of(parent)]
        is_long_dict = dynamo.walks_a_dict(parent) and len(subtrees) > _LONG_DICT
        pairs = []
        for sources in subtrees:
            kept = path.union(self._to_a_tensor if sources.isdisjoint(self._to_a_tensor) else ())
            if is_long_dict:
                kept |= subtrees[-2 if sources is subtrees[-1] else -1]
            # A copy each, though most are alike: the error of a shared one would add up over the children.
            pairs.append((dynamo.check_of(self._root, sources | kept), dynamo.check_of(self._root, kept)))
        return pairs


def _timing(rounds: Array) -> Timing:
    low, median, high = np.percentile(rounds, [25, 50, 75]).tolist()
    return Timing(max(median, 0), high - low)


def _parts(differences: Array, whole_us: float) -> list[float]:
    """The first row is the whole's. Each round is scaled by it, since the machine's speed keeps changing."""
    whole, parts = differences[0], differences[1:]
    if min(whole_us, whole.min()) > _STEADY_US:
        parts = parts * (whole_us / whole)
    return [max(median, 0) for median in np.median(parts, axis=1).tolist()]


def _way_to_a_tensor(root: Any) -> list[str]:
    """The sources on the shortest such way."""
    pending: deque[tuple[Any, list[str]]] = deque([(root, [])])
    while pending:
        manager, way = pending.popleft()
        if dynamo.checks_a_tensor(manager):
            return way
        pending += ((child, [*way, dynamo.source_of(child)]) for child in dynamo.children_of(manager))
    return []


def _subtree(manager: Any) -> Iterator[Any]:
    yield manager
    for child in dynamo.children_of(manager):
        yield from _subtree(child)
