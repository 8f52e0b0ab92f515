"""Times one cache entry's check, and divides that time among its sources."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opscope.activity_profilers.native import build
from opscope.guards import dynamo, probes
from opscope.guards.sources import Source, in_order, sources_of
from opscope.pickling import public
from opscope.trace.tables import Array

ITSELF = "(itself)"
_EVICT_BYTES = 64 << 20
_WARM_CALLS = 8  # in each round
_WARM_ROUNDS = 101
_PLUMBING = re.compile(r"\.(__dict__|_modules|_parameters|_buffers)$")


@public
class Timing(NamedTuple):
    """The time of one check in microseconds: the median, and the interquartile range as its spread."""

    median_us: float
    spread_us: float


@public
@dataclass
class GuardNode:
    """The number of guards on one source and on all values reached through it, and their time in microseconds."""

    source: str
    guards: int
    time_us: float = 0
    children: "list[GuardNode]" = field(default_factory=list)

    @property
    def name(self) -> str:
        """The source in short form: `self.layers[3]` for `L['self']._modules['layers']._modules['3']`."""
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\d+)'\]", r"[\1]", self.source)
        name = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", name)
        return "globals" if name == "G" else name.replace("L['self']", "self")


class EntryTimer:
    def __init__(self, root: Any, variables: dict[str, Any], empty: dynamo.Check, cold: bool) -> None:
        self._root = root
        self._variables = variables
        self._empty = empty
        self._cold = cold
        self._evict_bytes = _EVICT_BYTES if cold else 0
        self._top = sources_of(root)

    def whole(self) -> Timing:
        """Time the real check. If a source fails it, time a copy, because failures make Dynamo reorder guards."""
        sources = list(in_order(self._top))
        reached = probes.up_to_failure(self._root, sources, self._variables)
        if reached is None:
            (rounds,) = self._time_checks(self._root)
            return _timing(rounds)
        return self._miss(sources, reached)

    def by_source(self) -> tuple[Timing, list[GuardNode]]:
        """Time a check that passes. The nodes add up to the median, and each node's children add up to it."""
        whole, without_sources = self._time_checks(self._root, dynamo.copy_of(self._root, []))
        timing = _timing(whole)
        root_us = min(_timing(without_sources).median_us, timing.median_us)
        if not self._top:
            root_us = timing.median_us
        own_us = self._own_times(list(in_order(self._top, only_checked=True)))
        own_us = _fitted(own_us, timing.median_us - root_us)
        nodes = [_node(source, own_us) for source in self._top]
        if self._cold:
            nodes = [GuardNode(node.source, node.guards, node.time_us) for node in nodes]
        root_guards = dynamo.own_guards(self._root) + dynamo.final_guards(self._root)
        nodes.append(GuardNode("global state and shapes", root_guards, root_us))
        return timing, _most_expensive_first(nodes)

    def _miss(self, sources: list[Source], reached: list[Source]) -> Timing:
        """Time a copy with only the path to the failing source, and add the sources that pass before it.

        They are timed separately, because one copy with both would move the failing source to its front.
        """
        path = reached[-1].path() if reached else []
        kept = list(path)
        if not any(dynamo.checks_aliasing(source.manager) for source in path):
            # The real check empties the table of tensors once, wherever it fails. So must the copy.
            tensors = [source for source in sources if dynamo.checks_aliasing(source.manager)]
            kept += tensors[-1].path() if tensors else []
        copy = dynamo.copy_of(self._root, [source.manager for source in kept])
        (rounds,) = self._time_checks(copy)
        if len(reached) > len(path):
            checked = set(in_order(self._top, only_checked=True))
            own_us = self._own_times([source for source in reached[:-1] if source in checked])
            rounds = rounds + sum(time_us for source, time_us in own_us.items() if source not in path)
        return _timing(rounds)

    def _own_times(self, sources: list[Source]) -> dict[Source, float]:
        return probes.own_times(self._root, sources, self._variables, self._evict_bytes)

    def _time_checks(self, *roots: Any) -> Array:
        """Return microseconds above the cost of an empty check, with a row per root and a column per round."""
        first, *others = map(dynamo.real_check, roots)
        checks = (first, self._empty, *others)
        calls = 1 if self._cold else _WARM_CALLS
        rounds = probes.COLD_ROUNDS if self._cold else _WARM_ROUNDS
        nanoseconds = build.load().time_calls(checks, self._variables, calls, rounds, self._evict_bytes)
        taken = dict(zip(checks, np.array(nanoseconds).T / 1000, strict=True))
        return np.array([taken[check] - taken[self._empty] for check in (first, *others)])


def _timing(rounds: Array) -> Timing:
    low, median, high = np.percentile(rounds, [25, 50, 75]).tolist()
    return Timing(max(median, 0), high - low)


def _fitted(own_us: dict[Source, float], total_us: float) -> dict[Source, float]:
    """Scale the times of the sources, so that they add up to the time of the real check."""
    fitted = dict(own_us)
    # Probes cannot see into a module that passes as a whole, so such modules get what is unexplained.
    sizes = {source: len(list(in_order([source]))) for source in own_us if source.skips_children}
    unexplained_us = max(total_us - sum(own_us.values()), 0)
    for source, size in sizes.items():
        fitted[source] += unexplained_us * size / sum(sizes.values())
    measured_us = sum(fitted.values())
    if not measured_us:
        return {source: total_us / len(fitted) for source in fitted}
    return {source: time_us * total_us / measured_us for source, time_us in fitted.items()}


def _node(source: Source, own_us: dict[Source, float]) -> GuardNode:
    name = dynamo.source_of(source.manager)
    if source.skips_children:
        guards = sum(dynamo.own_guards(inner.manager) for inner in in_order([source]))
        return GuardNode(name, guards, own_us[source])
    itself = GuardNode(ITSELF, dynamo.own_guards(source.manager), own_us[source])
    children = []
    for child in (_node(inner, own_us) for inner in source.children):
        is_plumbing = bool(child.children and _PLUMBING.search(child.source))
        for part in child.children if is_plumbing else [child]:
            if part.source == ITSELF:
                itself.guards += part.guards
                itself.time_us += part.time_us
            else:
                children.append(part)
    parts = [itself, *children]
    guards = sum(part.guards for part in parts)
    time_us = sum(part.time_us for part in parts)
    return GuardNode(name, guards, time_us, _most_expensive_first(parts) if children else [])


def _most_expensive_first(nodes: list[GuardNode]) -> list[GuardNode]:
    return sorted(nodes, key=lambda node: -node.time_us)
