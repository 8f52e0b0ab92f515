"""Time by call path, with equal paths merged."""

from typing import Any

import numpy as np

from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.nesting import nearest_marked
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array

_MAX_DEPTH = 200
_UNREACHED = -2
_PLUMBING = (": _call_impl", ": _wrapped_call_impl")


class Flame:
    """Each node comes after its parent, and takes no longer."""

    def __init__(self, timetable: Timetable) -> None:
        self._timetable = timetable
        self.names = Numbering[str]({name: at for at, name in enumerate(timetable.names)})
        self.parent, self.name, self.time_ns, self.calls = (np.empty(0, np.int64) for _ in range(4))

    def _add(self, parent: Array, name: Array, time_ns: Array, calls: Array) -> Array:
        """Returns the node of each."""
        paths, path = np.unique((parent.astype(np.int64) + 1) << 32 | name, return_inverse=True)
        first = len(self.parent)
        self.parent, self.name = (
            np.append(self.parent, (paths >> 32) - 1),
            np.append(self.name, paths & 0xFFFFFFFF),
        )
        self.time_ns = np.append(self.time_ns, np.bincount(path, time_ns).astype(np.int64))
        self.calls = np.append(self.calls, np.bincount(path, calls).astype(np.int64))
        found: Array = first + path
        return found

    def _add_tree(
        self, parent: Array, is_shown: Array, name: Array, time_ns: Array, calls: Array, under: Array
    ) -> Array:
        """`under` has the node for each row that has no shown ancestor. Returns each row's nearest node."""
        nearest = np.append(nearest_marked(parent, is_shown), NONE)
        node, waiting = np.full(len(parent) + 1, _UNREACHED, np.int32), np.flatnonzero(is_shown)
        for _ in range(_MAX_DEPTH):
            above = nearest[parent[waiting]]
            outer = np.where(above == NONE, under[waiting], node[above])
            is_ready = outer != _UNREACHED
            if not is_ready.any():
                break
            level, waiting = waiting[is_ready], waiting[~is_ready]
            node[level] = self._add(outer[is_ready], name[level], time_ns[level], calls[level])
        nearest = np.append(nearest_marked(parent, node[:-1] != _UNREACHED), NONE)
        return np.where(nearest == NONE, np.append(under, NONE), node[nearest])

    def add_frames(self) -> Array:
        """Returns each frame's node. Built-ins that run ops are left out, and so is `Module.__call__`'s inside."""
        trace, calls = self._timetable.trace, self._timetable.trace.calls
        count, runs_ops = len(trace.frames), np.zeros(len(trace.frames) + 1, bool)
        runs_ops[trace.spans.frame] = True
        is_hidden = [
            one.name.endswith(_PLUMBING) or (runs_ops[at] and one.name.startswith("<built-in"))
            for at, one in enumerate(trace.frames)
        ]
        return self._add_tree(
            np.array([one.parent for one in trace.frames], np.int32),
            ~np.array(is_hidden, bool),
            np.array([self.names[one.name] for one in trace.frames], np.int64),
            np.bincount(calls.frame, calls.end - calls.start, count),
            np.bincount(calls.frame, minlength=count),
            np.full(count, NONE),
        )

    def add_ranges(self, is_shown: Array, under: Array) -> Array:
        timetable, tree = self._timetable, self._timetable.trace.tree
        is_shown = is_shown & tree.is_torch_range & ~tree.folded & ~timetable.spans.is_async
        once = np.broadcast_to(1, len(is_shown))
        return self._add_tree(timetable.spans.parent, is_shown, timetable.name, tree.cpu_ns, once, under)

    def count_kernels_only(self, node_of_span: Array) -> None:
        timetable, rows = self._timetable, self._timetable.device_work
        self.time_ns[:], spans = 0, timetable.spans
        self._add(
            node_of_span[spans.link[rows]],
            timetable.name[rows],
            spans.end[rows] - spans.start[rows],
            np.ones(len(rows)),
        )
        times, parents = [*self.time_ns.tolist(), 0], self.parent.tolist()
        for at in reversed(range(len(parents))):
            times[parents[at]] += times[at]
        self.time_ns = np.array(times[:-1], np.int64)

    def largest(self, most: int) -> list[list[Any]]:
        """As `[parent, name, microseconds, calls]`."""
        names, new_number = list(self.names), {NONE: NONE}
        order = np.argsort(-self.time_ns, kind="stable")[:most]
        nodes: list[list[Any]] = []
        for at in np.sort(order[self.time_ns[order] > 0]).tolist():
            if (parent := self.parent.item(at)) in new_number:
                new_number[at] = len(nodes)
                nodes.append(
                    [
                        new_number[parent],
                        names[self.name[at]],
                        self.time_ns.item(at) / 1000,
                        self.calls.item(at),
                    ]
                )
        return nodes

    def __len__(self) -> int:
        return int(np.count_nonzero(self.time_ns))


def _with_ops(timetable: Timetable, with_python: bool) -> tuple[Flame, Array]:
    flame, spans = Flame(timetable), timetable.spans
    if not with_python:
        return flame, flame.add_ranges(np.ones(len(spans), bool), np.broadcast_to(NONE, len(spans)))
    # A range with Python inside would claim the same time as that Python's frames.
    is_shown = timetable.means(
        Meaning.OP, Meaning.BACKWARD, Meaning.COLLECTIVE_CALL, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE
    )
    around = spans.parent[(spans.frame != spans.frame[spans.parent]) & (spans.frame != NONE)]
    while len(around := np.unique(around[around != NONE])):
        is_shown[around], around = False, spans.parent[around]
    return flame, flame.add_ranges(is_shown, flame.add_frames()[spans.frame])


def host_flame(timetable: Timetable, with_python: bool) -> Flame:
    """Under Python's frames, or else under labels."""
    return _with_ops(timetable, with_python)[0]


def device_flame(timetable: Timetable) -> Flame:
    flame, node_of_span = _with_ops(timetable, with_python=len(timetable.trace.calls) > 0)
    flame.count_kernels_only(node_of_span)
    return flame
