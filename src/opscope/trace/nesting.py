"""Finds which interval lies in which, for whole columns at once."""

import numpy as np

from opscope.trace.tables import NONE, Array, blocks


def nesting_order(start: Array, end: Array, track: Array) -> Array:
    """Return the order, track by track, in which each interval comes before all that it contains."""
    return np.lexsort((-end, start, track))


def find_parents(start: Array, end: Array, track: Array, loose: Array | None = None) -> Array:
    """Return the latest earlier row on the same track that contains each row. Rows must be in nesting order.

    A row that is marked `loose` has no parent and no children.
    """
    parent = np.full(len(start), NONE, np.int32)
    rows = np.arange(len(start), dtype=np.int32)
    if loose is not None:
        rows = rows[~loose]
    for part in np.split(rows, np.flatnonzero(np.diff(track[rows])) + 1):
        # A parent must end after the child starts, so an instant at the very end of a range is outside it.
        outer = previous_reaching(end[part], np.maximum(end[part], start[part] + 1))
        parent[part] = np.where(outer == NONE, NONE, part[outer])
    return parent


def previous_reaching(end: Array, needed: Array) -> Array:
    """Return, for each row, the latest earlier row whose `end` is at least this row's `needed`."""
    guess = np.arange(-1, len(end) - 1, dtype=np.int32)
    guess[1:][np.maximum.accumulate(end)[:-1] < needed[1:]] = NONE
    unsure = np.flatnonzero(guess != NONE)
    while len(unsure):
        unsure = unsure[end[guess[unsure]] < needed[unsure]]
        guess[unsure] = guess[guess[unsure]]  # The rows that a wrong guess skipped also end too early.
    return guess


def enclosing(start: Array, end: Array, track: Array, times: Array, time_tracks: Array) -> Array:
    """Return, for each of the `times`, the innermost interval that contains it on its track."""
    starts = np.concatenate([start, times])
    ends = np.concatenate([end, times])
    tracks = np.concatenate([track, time_tracks])
    order = nesting_order(starts, ends, tracks)
    parent = find_parents(starts[order], ends[order], tracks[order])
    innermost = np.empty(len(order), np.int32)
    innermost[order] = np.where(parent == NONE, NONE, order[parent])
    return innermost[len(start) :]


def nearest_marked(parent: Array, marked: Array) -> Array:
    """Return each row itself if it is marked, and otherwise its nearest marked ancestor."""
    nearest = np.where(marked, np.arange(len(parent), dtype=np.int32), parent)
    unsure = np.flatnonzero(~marked & (nearest != NONE))
    while len(unsure):
        unsure = unsure[~marked[nearest[unsure]]]
        nearest[unsure] = nearest[nearest[unsure]]
        unsure = unsure[nearest[unsure] != NONE]
    return nearest


def merge_repeats(parent: Array, signature: Array, name_of_signature: Array) -> tuple[Array, Array]:
    """Fold each only child into a parent of the same name, as torch.profiler does.

    Return the new parents, and which rows were folded away.
    """
    length = len(parent)
    # The extra last element receives the writes for rows that have no parent.
    any_child = np.empty(length + 1, np.int32)
    has_several = np.zeros(length + 1, bool)
    has_several[NONE] = True
    candidates = []
    for block in blocks(length):
        parents = parent[block].astype(np.intp)
        any_child[parents] = np.arange(block.start, block.stop, dtype=np.int32)
        same = name_of_signature.take(signature[block]) == name_of_signature.take(signature.take(parents))
        candidates.append(np.flatnonzero(same) + block.start)
    for block in blocks(length):
        others = any_child.take(parent[block]) != np.arange(block.start, block.stop, dtype=np.int32)
        has_several[parent[block][others]] = True
    del any_child
    folded = np.zeros(length + 1, bool)
    for rows in candidates:
        folded[rows] = ~has_several[parent[rows]]
    if not folded.any():
        return parent, folded[:length]
    parent = parent.copy()
    unsure = np.flatnonzero(folded[parent])
    while len(unsure):
        parent[unsure] = parent[parent[unsure]]
        unsure = unsure[folded[parent[unsure]]]
    return parent, folded[:length]


def subtree_sums(parent: Array, own: Array) -> Array:
    """Return each row's value plus its descendants' values. A loose row inside a subtree must hold 0."""
    last = np.arange(len(parent), dtype=np.int32)
    children = np.flatnonzero(parent != NONE)
    np.maximum.at(last, parent[children], children.astype(np.int32))
    while not np.array_equal(deeper := last[last], last):
        last = deeper
    running = np.concatenate([[0], np.cumsum(own)])
    sums: Array = running[last + 1] - running[:-1]
    return sums
