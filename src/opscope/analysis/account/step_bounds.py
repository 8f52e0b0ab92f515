"""Finds where a profile's steps begin and end, from the most reliable marker that the profile has."""

from functools import partial
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.inference import Inference
from opscope.analysis.account.iterations import iteration_ends
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.ancestors import enclosing_span
from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE, Array

WHOLE = "the whole profile, because no steps were found"
LABEL_RUNS = "one run of the chosen label"
_SCALE_UPDATE = "aten::_amp_update_scale_"
_MIN_REPEATS = 3
_MOST_DIGITS = 18
_MOSTLY = 0.8
_LONG_ENOUGH_NS = 100_000_000


class Bounds(NamedTuple):
    definition: str  # completes the sentence "A step is ..."
    start: Array
    end: Array
    numbers: Array
    is_guess: bool = False  # if so, other work may lie before the first step and inside the last


def _from_edges(definition: str, edges: Array) -> Bounds:
    return Bounds(definition, edges[:-1], edges[1:], np.arange(len(edges) - 1))


def _is_a_number(text: str) -> bool:
    return text.isdecimal() and len(text) <= _MOST_DIGITS


def _by_cut(timetable: Timetable) -> Bounds | None:
    if not (kept := timetable.trace.info.kept_steps) or not kept.bounds:
        return None
    start, end, numbers = np.array(kept.bounds, np.int64).T
    return Bounds(kept.definition, start, end, numbers, kept.are_guessed)


def _by_step_labels(timetable: Timetable) -> Bounds | None:
    rows = timetable.rows(Meaning.STEP)
    if not len(rows):
        return None
    spans = timetable.spans
    rows = rows[spans.track[rows] == timetable.main_track]
    rows = rows[np.argsort(spans.start[rows], kind="stable")]
    labels = [timetable.trace.signatures[signature] for signature in spans.signature[rows].tolist()]
    suffixes = [label.name.rpartition("#")[2] for label in labels]
    numbers = np.array([int(suffix) if _is_a_number(suffix) else NONE for suffix in suffixes])
    if (numbers == NONE).all():
        numbers = np.arange(len(rows))
    return Bounds("a ProfilerStep label", spans.start[rows], spans.end[rows], numbers)


def _by_step_calls(timetable: Timetable) -> Bounds | None:
    info = timetable.trace.info
    ends = [time for time in info.context.step_ends if info.start_ns < time <= info.end_ns]
    if len(ends) < 2:
        return None
    return _from_edges("the time up to a call of step()", np.array([info.start_ns, *ends]))


def _period(op_counts: Array) -> int:
    """Guess how many optimizers of one class take turns. A GAN has two."""
    for period in range(1, min(4, len(op_counts) // _MIN_REPEATS) + 1):
        if np.isclose(op_counts[period:], op_counts[:-period], rtol=0.1).mean() >= _MOSTLY:
            return period
    return 1


def _last_of_each_pass(timetable: Timetable, ends: Array) -> Array:
    """Of times in backward passes, keep those after which a forward op comes before the next."""
    spans = timetable.spans
    is_forward = timetable.means(Meaning.OP) & (spans.sequence >= 0) & ~timetable.backward.holds(spans.start)
    forward_ops_before = np.sort(spans.start[is_forward]).searchsorted(ends)
    return ends.compress(np.append(np.diff(forward_ops_before) > 0, True))


def _optimizer_ends(timetable: Timetable) -> Array:
    """Return when the optimizers finish, once for each backward pass."""
    # GradScaler updates its scale also in an iteration in which it skips the optimizer.
    scale_updates = timetable.trace.per_signature(
        op.name == _SCALE_UPDATE for op in timetable.trace.signatures
    )
    ends = np.sort(timetable.spans.end[scale_updates])
    if len(ends) < 2:
        ends = timetable.time_in(Meaning.OPTIMIZER_STEP).end
    backward = timetable.backward
    if len(ends) < 2 or not len(backward):
        return ends
    is_in_hook = backward.holds(ends)
    if not is_in_hook.any():
        # Two optimizers with no backward pass between them are in the same step.
        return ends.compress(np.append(np.diff(backward.before(ends)) > 0, True))
    return _last_of_each_pass(timetable, ends)  # Optimizers in gradient hooks step many times in one pass.


def _without_turns(timetable: Timetable, ends: Array) -> Array:
    """Keep one end for each iteration, if optimizers take turns or step at different rates."""
    steps = timetable.time_in(Meaning.OPTIMIZER_STEP)
    info = timetable.trace.info
    calls = [call for call in info.context.optimizer_calls if info.start_ns <= call.time_ns <= info.end_ns]
    if calls:
        times, optimizers = np.array(calls).T
        # The two clocks may differ a little, so go by the label that is nearest.
        times = steps.start[((steps.end[:-1] + steps.start[1:]) // 2).searchsorted(times)]
    else:
        rows = timetable.rows(Meaning.OPTIMIZER_STEP)
        times = timetable.spans.start[rows]
        optimizers = timetable.name[rows]
    stepped: list[set[int]] = [set() for _ in range(len(ends) + 1)]
    positions: Array = np.asarray(ends.searchsorted(times))
    for position, optimizer in zip(positions.tolist(), optimizers.tolist(), strict=True):
        stepped[position].add(optimizer)
    if all(stepped[:-1]):  # Otherwise GradScaler has skipped some, and its updates are the ends.
        ends = np.array(iteration_ends(list(zip(ends.tolist(), stepped, strict=False))), np.int64)
    if calls:
        return ends
    period = _period(np.diff(timetable.backward.start.searchsorted(ends)))
    return ends[period - 1 :: period]


def _by_optimizer(timetable: Timetable) -> Bounds | None:
    if len(timetable.rows(Meaning.OPTIMIZER_STEP)) < 2 or not len(ends := _optimizer_ends(timetable)):
        return None
    edges = np.append(timetable.trace.info.start_ns, _without_turns(timetable, ends))
    return _from_edges("the time up to the end of an optimizer's step", edges)


def _by_batches(timetable: Timetable) -> Bounds | None:
    starts = timetable.data.start
    if len(starts) < _MIN_REPEATS:
        return None
    return _from_edges("the time from one batch to the next", np.append(starts, timetable.trace.info.end_ns))


def _module_of(timetable: Timetable, rows: Array) -> Array:
    return timetable.trace.tree.module_of_frame.take(timetable.spans.frame[rows])


def _are_layers(timetable: Timetable, rows: Array) -> bool:
    """Return whether the spans are layers of one forward pass: each has its own submodule, or backward follows all."""
    numbers = np.unique(_module_of(timetable, rows)).tolist()
    modules = [timetable.trace.owners[number] for number in numbers if number != NONE]
    if len(modules) == len(rows) and all(isinstance(info, ModuleInfo) and info.path for info in modules):
        return True
    return len(timetable.backward) > 0 and bool(timetable.backward.start[0] > timetable.spans.start[rows[-1]])


def _guess_from(timetable: Timetable, rows: Array) -> Bounds | None:
    """Guess that each of the spans starts a step, unless they are only a short loop in a long profile."""
    info = timetable.trace.info
    starts = timetable.spans.start[rows]
    covered = starts[-1] - starts[0]
    if covered < min(_LONG_ENOUGH_NS, (info.end_ns - info.start_ns) / 10) or _are_layers(timetable, rows):
        return None
    definition = f"the time from one {timetable.names[timetable.name[rows[0]]]} to the next"
    return _from_edges(definition, np.append(starts, info.end_ns))._replace(is_guess=True)


def _on_main_thread(timetable: Timetable, *meanings: Meaning) -> Array:
    rows = timetable.rows(*meanings)
    return rows.compress(timetable.spans.track[rows] == timetable.main_track)


def _by_label(timetable: Timetable) -> Bounds | None:
    """Use the repeated label that takes the most time. Where it is nested in itself, use the outermost one."""
    spans = timetable.spans
    rows = _on_main_thread(timetable, Meaning.LABEL, Meaning.WRAPPER)
    rows = rows[np.bincount(timetable.name[rows])[timetable.name[rows]] >= _MIN_REPEATS]
    is_label = timetable.trace.per_signature(op.is_user_annotation for op in timetable.trace.signatures)
    rows = rows[is_label[rows]]
    if not len(rows):
        return None
    name = np.bincount(timetable.name[rows], spans.end[rows] - spans.start[rows]).argmax()
    rows = rows[timetable.name[rows] == name]
    rows = rows[np.append(True, spans.start[rows[1:]] >= np.maximum.accumulate(spans.end[rows])[:-1])]
    return _guess_from(timetable, rows) if len(rows) >= _MIN_REPEATS else None


def _by_backward(timetable: Timetable) -> Bounds | None:
    if (
        not len(timetable.backward)
        or len(ends := _last_of_each_pass(timetable, timetable.backward.end)) < _MIN_REPEATS
    ):
        return None
    return _from_edges(
        "the time up to the end of a backward pass", np.append(timetable.trace.info.start_ns, ends)
    )


def _by_ops(timetable: Timetable) -> Bounds | None:
    """Use the rarest forward op that recurs at regular distances through at least half of the outermost ops."""
    meanings = (Meaning.OP, Meaning.COLLECTIVE_CALL, Meaning.BACKWARD, Meaning.REGION, Meaning.RUNTIME_CALL)
    rows = _on_main_thread(timetable, *meanings)
    rows = rows[enclosing_span(timetable.trace, timetable.means(*meanings))[rows] == NONE]
    rows = rows[~timetable.compiling.holds(timetable.spans.start[rows])]
    op_and_module = timetable.name[rows].astype(np.int64) << 32 | (_module_of(timetable, rows) + 1)
    forward = np.flatnonzero(~timetable.means(Meaning.BACKWARD)[rows])
    order = forward[np.argsort(op_and_module[forward], kind="stable")]
    loops = {}
    for positions in np.split(order, np.flatnonzero(np.diff(op_and_module[order])) + 1):
        if len(positions) >= _MIN_REPEATS:
            distances = np.diff(positions)
            period = np.median(distances)
            is_regular = np.abs(distances - period) <= period / 10
            positions = positions[is_regular.argmax() :]  # the set-up may have run the op too
            is_steady = is_regular[is_regular.argmax() :].mean() >= _MOSTLY
            if is_steady and len(positions) >= _MIN_REPEATS and 2 * period * len(positions) >= len(rows):
                # The longest period wins. Among similar periods, the op that comes first wins.
                loops[round(np.log2(period) * 2), -positions[0]] = positions
    return _guess_from(timetable, rows[loops[max(loops)]]) if loops else None


def _by_inference(timetable: Timetable, inference: Inference | None) -> Bounds | None:
    if inference is None:
        return None
    bounds = Bounds(inference.definition, inference.start, inference.end, np.arange(len(inference.start)))
    inside = timetable.in_torch.between(bounds.start, bounds.end).sum()
    is_a_side_job = len(timetable.data) >= _MIN_REPEATS and 2 * inside < timetable.in_torch.total
    return None if is_a_side_job else bounds


def find_bounds(timetable: Timetable, inference: Inference | None) -> Bounds:
    finders = (
        _by_cut,
        _by_step_labels,
        _by_step_calls,
        _by_optimizer,
        partial(_by_inference, inference=inference),
        _by_batches,
        _by_label,
        _by_backward,
        _by_ops,
    )
    bounds = next(filter(None, (find(timetable) for find in finders)), None)
    info = timetable.trace.info
    windows = timetable.whole  # after `within`, there is one for each run of the label
    has_finer_steps = bounds is not None and len(bounds.start) > len(windows)
    if info.windows and not has_finer_steps and not len(timetable.rows(Meaning.STEP)):
        return Bounds(LABEL_RUNS, windows.start, windows.end, np.arange(len(windows)))
    return bounds or _from_edges(WHOLE, np.array([info.start_ns, info.end_ns]))
