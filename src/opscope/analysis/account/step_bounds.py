"""Where a profile's steps begin and end. The surest sign that it has decides."""

from typing import NamedTuple

import numpy as np

from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.trace.identity import ModuleInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.step_labels import step_rows
from opscope.trace.tables import NONE, Array

WHOLE = "the whole profile, in which no steps were found"
_LEAST_REPEATS = 3
_LONG_ENOUGH_NS = 100_000_000


class Bounds(NamedTuple):
    sign: str
    """What a step is, in words."""
    start: Array
    end: Array
    numbers: Array
    is_guess: bool = False
    """They are repeats of a label or an op, so other work may lie before them, and in the last."""


def _from_edges(sign: str, edges: Array) -> Bounds:
    return Bounds(sign, edges[:-1], edges[1:], np.arange(len(edges) - 1))


def _by_step_labels(timetable: Timetable) -> Bounds | None:
    if not len(timetable.rows(Meaning.STEP)) or not (found := step_rows(timetable.trace)):
        return None
    # A number comes again where profiles were joined.
    rows = timetable.rows(Meaning.STEP)
    spans, signatures = timetable.spans, timetable.trace.signatures
    rows = rows[spans.track[rows] == spans.track[next(iter(found.values()))]]
    rows = rows[np.argsort(spans.start[rows], kind="stable")]
    digits = [signatures[one].name.rpartition("#")[2] for one in spans.signature[rows].tolist()]
    numbers = np.array([int(one) if one.isdecimal() else NONE for one in digits])
    return Bounds("a ProfilerStep label", spans.start[rows], spans.end[rows], numbers)


def _by_step_calls(timetable: Timetable) -> Bounds | None:
    info = timetable.trace.info
    ends = [time for time in info.context.step_ends if info.start_ns < time <= info.end_ns]
    return (
        _from_edges("the time up to a call of step()", np.array([info.start_ns, *ends]))
        if len(ends) > 1
        else None
    )


def _period(op_counts: Array) -> int:
    """How many optimizers take turns, as a GAN's two do."""
    for period in range(1, min(4, len(op_counts) // _LEAST_REPEATS) + 1):
        if np.isclose(op_counts[period:], op_counts[:-period], rtol=0.1).mean() >= 0.8:
            return period
    return 1


def _by_optimizer(timetable: Timetable) -> Bounds | None:
    ends = timetable.during(timetable.rows(Meaning.OPTIMIZER_STEP)).end
    if len(ends) < 2:
        return None
    if len(timetable.backward):  # with no backward pass between them, two optimizers take one step
        ends = ends[np.append(np.diff(timetable.backward.before(ends)) > 0, True)]
    period = _period(np.diff(timetable.backward.start.searchsorted(ends)))
    edges = np.append(timetable.trace.info.start_ns, ends[period - 1 :: period])
    return _from_edges("the time up to the end of an optimizer's step", edges)


def _by_batches(timetable: Timetable) -> Bounds | None:
    starts = timetable.data.start
    if len(starts) < _LEAST_REPEATS:
        return None
    return _from_edges("the time from one batch to the next", np.append(starts, timetable.trace.info.end_ns))


def _module_of(timetable: Timetable, rows: Array) -> Array:
    found: Array = timetable.trace.tree.module_of_frame[timetable.spans.frame[rows]]
    return found


def _are_layers(timetable: Timetable, rows: Array) -> bool:
    """Of one pass through a model: each is in another module of it, or one backward pass follows them all."""
    modules = [
        timetable.trace.owners[one] for one in np.unique(_module_of(timetable, rows)).tolist() if one != NONE
    ]
    if len(modules) == len(rows) and all(isinstance(one, ModuleInfo) and one.path for one in modules):
        return True
    return len(timetable.backward) > 0 and bool(timetable.backward.start[0] > timetable.spans.start[rows[-1]])


def _from_each(timetable: Timetable, rows: Array) -> Bounds | None:
    """A guess, which a short loop in a long profile does not justify."""
    info, starts = timetable.trace.info, timetable.spans.start[rows]
    covered = starts[-1] - starts[0]
    if covered < min(_LONG_ENOUGH_NS, (info.end_ns - info.start_ns) / 10) or _are_layers(timetable, rows):
        return None
    sign = f"the time from one {timetable.name_of(rows[0])} to the next"
    return _from_edges(sign, np.append(starts, info.end_ns))._replace(is_guess=True)


def _on_main_thread(timetable: Timetable, *meanings: Meaning) -> Array:
    rows = timetable.rows(*meanings)
    found: Array = rows[timetable.spans.track[rows] == timetable.main_track]
    return found


def _by_label(timetable: Timetable) -> Bounds | None:
    """The outermost label that repeats and takes most time."""
    spans, rows = timetable.spans, _on_main_thread(timetable, Meaning.LABEL, Meaning.WRAPPER)
    rows = rows[np.bincount(timetable.name[rows])[timetable.name[rows]] >= _LEAST_REPEATS]
    rows = rows[
        timetable.trace.per_signature(one.is_user_annotation for one in timetable.trace.signatures)[rows]
    ]
    if not len(rows):
        return None
    name = np.bincount(timetable.name[rows], spans.end[rows] - spans.start[rows]).argmax()
    rows = rows[timetable.name[rows] == name]
    rows = rows[np.append(True, spans.start[rows[1:]] >= np.maximum.accumulate(spans.end[rows])[:-1])]
    return _from_each(timetable, rows) if len(rows) >= _LEAST_REPEATS else None


def _by_ops(timetable: Timetable) -> Bounds | None:
    """The forward op that a module runs least often, at regular distances, through most of the outermost ops."""
    meanings = (Meaning.OP, Meaning.COLLECTIVE_CALL, Meaning.BACKWARD, Meaning.REGION, Meaning.RUNTIME_CALL)
    rows = _on_main_thread(timetable, *meanings)
    parents = timetable.spans.parent
    rows = rows[np.append(nearest_marked(parents, timetable.means(*meanings)), NONE)[parents[rows]] == NONE]
    rows = rows[~timetable.compiling.holds(timetable.spans.start[rows])]
    kind = timetable.name[rows].astype(np.int64) << 32 | (_module_of(timetable, rows) + 1)
    forward = np.flatnonzero(~timetable.means(Meaning.BACKWARD)[rows])
    order = forward[np.argsort(kind[forward], kind="stable")]
    loops = []
    for places in np.split(order, np.flatnonzero(np.diff(kind[order])) + 1):
        if len(places) >= _LEAST_REPEATS:
            distances = np.diff(places)
            period = np.median(distances)
            is_regular = np.abs(distances - period) <= period / 10
            places = places[is_regular.argmax() :]  # the set-up may have used it too
            is_steady = is_regular[is_regular.argmax() :].mean() >= 0.8
            if is_steady and len(places) >= _LEAST_REPEATS and 2 * period * len(places) >= len(rows):
                loops.append((round(np.log2(period) * 2), -places[0], places))
    return _from_each(timetable, rows[max(loops, key=lambda loop: loop[:2])[2]]) if loops else None


def find_bounds(timetable: Timetable) -> Bounds:
    finders = (_by_step_labels, _by_step_calls, _by_optimizer, _by_batches, _by_label, _by_ops)
    found = next(filter(None, (find(timetable) for find in finders)), None)
    whole, info = timetable.whole, timetable.trace.info
    if (
        info.windows
        and (found is None or len(whole) >= len(found.start))
        and not len(timetable.rows(Meaning.STEP))
    ):
        return Bounds("one run of the chosen label", whole.start, whole.end, np.arange(len(whole)))
    return found or _from_edges(WHOLE, np.array([info.start_ns, info.end_ns]))
