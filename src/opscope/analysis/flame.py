"""The op tree with equal paths merged, small enough to draw."""

from typing import Any

import numpy as np

from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace

_MAX_DEPTH = 48


def flame_nodes(trace: Trace, max_nodes: int) -> list[list[Any]]:
    """The largest paths as `[parent, name, microseconds, calls]`, each after its parent."""
    tree, spans = trace.tree, trace.spans
    names: Numbering[str] = Numbering()
    name = trace.per_signature((names[signature.key] for signature in trace.signatures), np.int64)
    listed = list(names)
    node = np.full(len(spans) + 1, -2, np.int64)  # -2 until a span's level is reached
    node[NONE] = NONE
    waiting = np.flatnonzero(tree.is_torch_range & ~tree.folded & ~spans.is_async)
    nodes: list[list[Any]] = []
    for _ in range(_MAX_DEPTH):
        ready = node[tree.parent[waiting]] != -2
        level, waiting = waiting[ready], waiting[~ready]
        paths, path = np.unique(
            (node[tree.parent[level]] + 1) * len(listed) + name[level], return_inverse=True
        )
        times, calls = np.bincount(path, tree.cpu_ns[level]) / 1000, np.bincount(path)
        kept = np.argsort(-times, kind="stable")[:max_nodes]
        number = np.full(len(paths), -2)
        number[kept] = np.arange(len(kept)) + len(nodes)
        node[level] = number[path]
        for at in kept.tolist():
            parent, last = divmod(int(paths[at]), len(listed))
            nodes.append([parent - 1, listed[last], float(times[at]), int(calls[at])])
    # No child is longer than its parent, so the longest nodes form a tree.
    chosen = sorted(sorted(range(len(nodes)), key=lambda at: -nodes[at][2])[:max_nodes])
    renumbered = {NONE: NONE} | {old: new for new, old in enumerate(chosen)}
    return [[renumbered[nodes[at][0]], *nodes[at][1:]] for at in chosen]
