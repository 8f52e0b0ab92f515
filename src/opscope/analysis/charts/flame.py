"""The data of a flame graph: the time of each call path, with equal paths merged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.nesting import nearest_marked
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array, blocks, distinct

_MAX_DEPTH = 200
_UNREACHED = -2
_PLUMBING = (": _call_impl", ": _wrapped_call_impl")
_FIGURES = 4
"""A node has its time and its calls in the counted steps, and then the same in the whole profile."""


def _figures(group: Array, groups: int, start: Array, end: Array, counted: Intervals) -> Array:
    """Sum the times and the calls of each group of events."""
    sums = np.zeros((groups, _FIGURES))
    for rows in blocks(len(group), max(groups, 1 << 16)):
        inside = counted.between(start[rows], end[rows])
        for column, amounts in enumerate((inside, inside > 0, end[rows] - start[rows], None)):
            sums[:, column] += np.bincount(group[rows], amounts, groups)
    return sums


def _summed(group: Array, groups: int, figures: Array) -> Array:
    return np.stack([np.bincount(group, column, groups) for column in figures.T], axis=1).astype(float)


def _with_descendants(parents: Sequence[int], figures: Array) -> Array:
    """Add each node's times to its ancestors'. Each node must come after its parent."""
    totals = np.append(figures, np.zeros((1, _FIGURES)), axis=0)
    for node in reversed(range(len(parents))):
        totals[parents[node], ::2] += totals[node, ::2]
    return totals[:-1]


class Flame:
    """A tree of call paths, in columns. Each node comes after its parent, and has no more time than it."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._timetable = timetable = steps.timetable
        self._names = Numbering[str]({name: index for index, name in enumerate(timetable.names)})
        self._parent = np.empty(0, np.int64)
        self._name = np.empty(0, np.int64)
        self._figures = np.empty((0, _FIGURES))

    def _add(self, parent: Array, name: Array) -> Array:
        """Add a node for each distinct pair of parent and name. Return the node of each row."""
        names = max(len(self._names), 1)
        paths, path = distinct((parent.astype(np.int64) + 1) * names + name, (len(self._parent) + 1) * names)
        first = len(self._parent)
        self._parent = np.append(self._parent, paths // names - 1)
        self._name = np.append(self._name, paths % names)
        self._figures = np.append(self._figures, np.zeros((len(paths), _FIGURES)), axis=0)
        return np.asarray(first + path)

    def _add_tree(self, parent: Array, is_shown: Array, name: Array, under: Array) -> tuple[Array, Array]:
        """Add the shown rows. A top row goes below its node in `under`.

        Return the rows that got a node, and each row's nearest node, with a last element for NONE.
        """
        nearest = np.append(nearest_marked(parent, is_shown), np.int32(NONE))
        node = np.full(len(parent) + 1, _UNREACHED, np.int32)
        waiting = np.flatnonzero(is_shown)
        above = nearest[parent[waiting]]
        is_ready = above == NONE
        outer = under[waiting]
        for _ in range(_MAX_DEPTH):
            if not is_ready.any():
                break
            level = waiting[is_ready]
            node[level] = self._add(outer[is_ready], name[level])
            waiting = waiting[~is_ready]
            above = above[~is_ready]
            outer = node[above]
            is_ready = outer != _UNREACHED
        is_added = node[:-1] != _UNREACHED
        if len(waiting):
            nearest = np.append(nearest_marked(parent, is_added), np.int32(NONE))
        return np.flatnonzero(is_added), np.where(nearest == NONE, np.append(under, [NONE]), node[nearest])

    def _add_paths(
        self, parents: Array, names: Sequence[str], is_hidden: Sequence[bool], figures: Array
    ) -> Array:
        numbers = np.array([self._names[name] for name in names], np.int64)
        added, node = self._add_tree(parents, ~np.array(is_hidden, bool), numbers, np.full(len(names), NONE))
        self._figures += _summed(node[added], len(self._parent), figures[added])
        return node

    def add_frames(self) -> Array:
        """Add the Python frames and return their nodes. Hide built-ins that run ops, and torch's call helpers."""
        trace = self._timetable.trace
        calls = trace.calls
        runs_ops = np.zeros(len(trace.frames) + 1, bool)
        runs_ops[trace.spans.frame] = True
        is_hidden = [
            frame.name.endswith(_PLUMBING) or (runs_ops[index] and frame.name.startswith("<built-in"))
            for index, frame in enumerate(trace.frames)
        ]
        figures = _figures(calls.frame, len(trace.frames), calls.start, calls.end, self._steps.counted_time)
        parents = np.array([frame.parent for frame in trace.frames], np.int32)
        return self._add_paths(parents, [frame.name for frame in trace.frames], is_hidden, figures)

    def add_lines(self) -> None:
        """Add the account of the main thread: each line, and below it its ops. Lines have no count of calls."""
        account = self._steps.account
        functions = account.functions
        edges = account.segments.edges
        names = functions.names[:-1]
        is_hidden = [name.endswith(_PLUMBING) for name in names]
        node = self._add_paths(functions.callers, names, is_hidden, np.zeros((len(names), _FIGURES)))
        node = node[account.segments.frame]
        in_op = account.op != NONE
        node[in_op] = self._add(node[in_op], account.op[in_op])
        start = edges[:-1]
        end = start + self._timetable.whole.between(start, edges[1:])  # A cut leaves some segments out.
        own = _figures(node + 1, len(self._parent) + 1, start, end, self._steps.counted_time)[1:]
        own[:, 1::2] = 0
        self._figures = _with_descendants(self._parent.tolist(), own)

    def add_ranges(self, is_shown: Array, under: Array) -> Array:
        timetable = self._timetable
        spans = timetable.spans
        tree = timetable.trace.tree
        is_shown = is_shown & tree.is_torch_range & ~tree.folded & ~spans.is_async
        added, node = self._add_tree(spans.parent, is_shown, timetable.name, under)
        start = spans.start[added]
        counted = self._steps.counted_time
        self._figures += _figures(node[added], len(self._parent), start, start + tree.cpu_ns[added], counted)
        return node

    def widen_callers(self) -> None:
        """Give each node at least its children's time. A cut to a label has dropped the calls around the label."""
        inside = np.zeros((len(self._parent) + 1, 2))
        for node in reversed(range(len(self._parent))):
            self._figures[node, ::2] = np.maximum(self._figures[node, ::2], inside[node])
            inside[self._parent[node]] += self._figures[node, ::2]

    def count_kernels_only(self, node_of_span: Array) -> None:
        timetable = self._timetable
        rows = timetable.device_work
        spans = timetable.spans
        node = self._add(node_of_span[spans.link[rows]], timetable.name[rows])
        counted = Intervals.covering(*(edge[self._steps.counted] for edge in self._steps.on_device))
        own = _figures(node, len(self._parent), spans.start[rows], spans.end[rows], counted)
        own[:, 1::2] += self._figures[:, 1::2]
        self._figures = _with_descendants(self._parent.tolist(), own)

    def totals_us(self) -> list[float]:
        """Return the time of all paths in the counted steps, and in the whole profile."""
        return list((self._figures[self._parent == NONE, ::2].sum(axis=0) / 1000).tolist())

    def largest(self, most: int) -> list[list[Any]]:
        """Return the `most` largest nodes, each as its parent, its name, and its four figures in microseconds."""
        names = list(self._names)
        shares = (self._figures[:, ::2] / np.maximum(self.totals_us(), 1e-3)).max(axis=1, initial=0)
        order = np.argsort(-shares, kind="stable")[:most]
        new_number = {NONE: NONE}
        nodes: list[list[Any]] = []
        for node in np.sort(order[shares[order] > 0]).tolist():
            if (parent := self._parent.item(node)) in new_number:
                new_number[node] = len(nodes)
                counted_ns, counted_calls, whole_ns, calls = map(int, self._figures[node])
                figures = [counted_ns / 1000, counted_calls, whole_ns / 1000, calls]
                nodes.append([new_number[parent], names[self._name[node]], *figures])
        return nodes

    def __len__(self) -> int:
        return int(np.count_nonzero(self._figures[:, ::2].any(axis=1)))


def _with_ops(steps: Steps, with_python: bool) -> tuple[Flame, Array]:
    flame = Flame(steps)
    spans = steps.timetable.spans
    if not with_python:
        return flame, flame.add_ranges(np.ones(len(spans), bool), np.broadcast_to(NONE, len(spans)))
    # Hide each range that has Python calls inside, because their frames already show that time.
    is_shown = steps.timetable.means(
        Meaning.OP, Meaning.BACKWARD, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE
    )
    around = spans.parent[(spans.frame != spans.frame[spans.parent]) & (spans.frame != NONE)]
    while len(around := np.unique(around[around != NONE])):
        is_shown[around] = False
        around = spans.parent[around]
    return flame, flame.add_ranges(is_shown, flame.add_frames()[spans.frame])


def flames_of(steps: Steps) -> dict[str, Flame]:
    """Return each flame graph that the profile has data for, by its title."""
    trace = steps.timetable.trace
    flames = {}
    if has_calls := len(trace.calls) > 0:
        flames["Python and ops"] = _with_ops(steps, with_python=True)[0]
        if trace.info.windows:
            flames["Python and ops"].widen_callers()
    elif trace.lines:
        flames["Lines and ops"] = Flame(steps)
        flames["Lines and ops"].add_lines()
    flames["Labels and ops"] = _with_ops(steps, with_python=False)[0]
    if len(steps.timetable.device_work):
        flames["Kernels"], node_of_span = _with_ops(steps, with_python=has_calls)
        flames["Kernels"].count_kernels_only(node_of_span)
    return flames
