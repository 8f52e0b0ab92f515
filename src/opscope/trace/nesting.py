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
    rows = np.arange(len(start)) if loose is None else np.flatnonzero(~loose)
    for part in np.split(rows, np.flatnonzero(np.diff(track.take(rows))) + 1):
        # A parent must end after the child starts, so an instant at the very end of a range is outside it.
        ends = end.take(part)
        outer = previous_reaching(ends, np.maximum(ends, start.take(part) + 1))
        parent[part] = np.where(outer == NONE, NONE, part.take(outer))
    return parent


def previous_reaching(end: Array, needed: Array) -> Array:
    """Return, for each row, the latest earlier row whose `end` is at least this row's `needed`."""
    guess = np.arange(-1, len(end) - 1)
    guess[1:][np.maximum.accumulate(end)[:-1] < needed[1:]] = NONE
    for block in blocks(len(end)):  # The guesses of earlier blocks are final, which shortens the search.
        unsure = np.flatnonzero(guess[block] != NONE) + block.start
        while len(unsure):
            guessed = guess.take(unsure)
            is_wrong = end.take(guessed) < needed.take(unsure)
            unsure = unsure.compress(is_wrong)
            # The rows that a wrong guess skipped also end too early.
            guess[unsure] = guess.take(guessed.compress(is_wrong))
    return guess


def latest_started(start: Array, track: Array, is_eligible: Array, times: Array, time_tracks: Array) -> Array:
    """Return, for each of the `times`, the eligible row on its track that started last, or NONE."""
    found = np.full(len(times), NONE, np.int32)
    rows = np.flatnonzero(is_eligible).astype(np.int32)
    rows = rows[np.argsort(track[rows], kind="stable")]
    asking = np.argsort(time_tracks, kind="stable")
    track_of_row = track[rows]
    for own in np.split(asking, np.flatnonzero(np.diff(time_tracks[asking])) + 1) if len(times) else ():
        number = time_tracks[own[0]].astype(track_of_row.dtype)
        candidates = rows[track_of_row.searchsorted(number) : track_of_row.searchsorted(number, "right")]
        candidates = candidates[np.argsort(start[candidates], kind="stable")]
        found[own] = np.append(candidates, np.int32(NONE))[
            start[candidates].searchsorted(times[own], "right") - 1
        ]
    return found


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
    is_final = np.append(marked, True)  # The last element is for NONE.
    unsure = np.flatnonzero(~is_final.take(nearest))
    while len(unsure):
        further = nearest.take(nearest.take(unsure))
        nearest[unsure] = further
        unsure = unsure.compress(~is_final.take(further))
    return nearest


def merge_repeats(parent: Array, signature: Array, name_of_signature: Array) -> tuple[Array, Array]:
    """Fold each only child into a parent of the same name, as torch.profiler does.

    Return the new parents, and which rows were folded away.
    """
    # The extra last element stands for NONE.
    folded = np.zeros(len(parent) + 1, bool)
    repeats = [_named_as_parent(parent, signature, name_of_signature, rows) for rows in blocks(len(parent))]
    candidates = np.concatenate([np.empty(0, np.intp), *repeats])
    if not len(candidates):
        return parent, folded[:-1]
    # Only the children of the candidates, and of their parents, matter from here on.
    is_involved = np.zeros(len(parent) + 1, bool)
    is_involved[candidates] = is_involved[parent[candidates]] = True
    children = np.concatenate(
        [np.flatnonzero(is_involved.take(parent[rows])) + rows.start for rows in blocks(len(parent))]
    )
    parents, counts = np.unique(parent[children], return_counts=True)
    folded[candidates] = counts[parents.searchsorted(parent[candidates])] == 1
    unsure = children[folded[parent[children]]]
    parent = parent.copy() if len(unsure) else parent
    while len(unsure):
        parent[unsure] = parent[parent[unsure]]
        unsure = unsure[folded[parent[unsure]]]
    return parent, folded[:-1]


def _named_as_parent(parent: Array, signature: Array, name_of: Array, block: slice) -> Array:
    """Return at least the first children that have their parent's name. Those follow the parent or a loose row."""
    first = max(block.start - 1, 0)
    names = name_of.take(signature[first : block.stop])
    parents = parent[first : block.stop]
    rows = np.flatnonzero((names[1:] == names[:-1]) | (parents[:-1] == NONE)) + first + 1
    rows = rows[parent[rows] != NONE]
    repeats: Array = rows.compress(name_of[signature[rows]] == name_of[signature[parent[rows]]])
    return repeats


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
