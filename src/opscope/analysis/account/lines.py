"""Sums the accounts of all threads by line of the user's code."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from opscope.analysis.account.account import Account
from opscope.analysis.account.functions import NO_FUNCTION
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.segments import State
from opscope.analysis.account.stacks import Stacks
from opscope.analysis.account.steps import Steps
from opscope.pickling import public
from opscope.trace.numbering import Numbering
from opscope.trace.records import ENGINE_PREFIX, MODULE_PREFIX
from opscope.trace.tables import NONE, Array, distinct

NO_LINE = "(no line)"
_MOST_NAMED = 3
_LEAST_PART_NAMED = 0.1
_LEAST_BUSY_SHARE = 0.005


@public
@dataclass
class Line:
    """One thread's time at one line of your code, in microseconds, after the start-up.

    `where` is written as `train.py(42): function`. `share` is `wall_us` as a part of the run, from 0 to 1. The four
    states from `op_us` to `not_recorded_us` add up to `wall_us`. A backward op counts for the line of its forward op.
    """

    where: str
    share: float
    wall_us: float
    op_us: float
    python_us: float
    waiting_us: float
    not_recorded_us: float
    device_us: float
    """The time of the kernels and copies that the line launched. It overlaps the other times."""
    ops: str
    """The names of the ops that take most of the line's time. `modules` has the classes of the modules."""
    modules: str
    thread: str
    """This is empty for the thread that takes the steps. Other threads count only while they work."""


def _main_parts(line: Array, part: Array, names: list[str], amounts: Array) -> dict[int, str]:
    """Return, for each line, the names of the parts that have most of its amount."""
    is_known = (part != NONE) & (amounts > 0)
    keys = line[is_known].astype(np.int64) * len(names) + part[is_known]
    pairs, pair = distinct(keys, (int(line.max(initial=0)) + 1) * len(names))
    totals: dict[int, Counter[str]] = defaultdict(Counter)
    for packed, amount in zip(pairs.tolist(), np.bincount(pair, amounts[is_known]).tolist(), strict=True):
        totals[packed // len(names)][names[packed % len(names)]] += amount
    return {
        number: ", ".join(
            name
            for name, amount in parts.most_common(_MOST_NAMED)
            if amount >= _LEAST_PART_NAMED * parts.total()
        )
        for number, parts in totals.items()
    }


def module_classes(stacks: Stacks) -> list[str]:
    """Return each frame's name as the class of a module. A traced call has a number after it, as in `Linear_3`."""
    names = [name.removeprefix(MODULE_PREFIX) for name in stacks.functions.names]
    return names if stacks.are_sampled else [name.rpartition("_")[0] or name for name in names]


def _device_time(account: Account, run: Intervals, line_of_frame: Array) -> Array:
    timetable = account.timetable
    work = timetable.device_work if account.is_main else np.empty(0, np.intp)
    lengths = run.between(timetable.spans.start[work], timetable.spans.end[work])
    return np.bincount(line_of_frame[account.stacks.of_work(work)], lengths, line_of_frame.max() + 1)


def _rows_of(account: Account, run: Intervals) -> list[Line]:
    functions = account.functions
    states = account.states
    counted = run if account.is_main else run & (states[State.OP] | states[State.PYTHON])
    if counted.total < _LEAST_BUSY_SHARE * run.total:
        return []
    places: Numbering[str] = Numbering()
    # On the main thread, what no line of the user's has called is Python's own work at the exit.
    shown = functions.users if account.is_main and functions.is_users.any() else functions.place
    line_of_frame = np.array([places[functions.names[frame]] for frame in shown.tolist()])
    parts = [account.overlaps(counted & states[state]) for state in State]
    frames = len(functions.names)
    frame = account.segments.frame
    by_frame = [np.roll(np.bincount(frame[segment] + 1, lengths, frames), -1) for segment, lengths in parts]
    times = np.array([np.bincount(line_of_frame, of_state, len(places)) for of_state in by_frame]) / 1000
    segment, in_ops = parts[State.OP]
    op_names = [name.removeprefix(ENGINE_PREFIX) for name in account.timetable.names]
    ops = _main_parts(line_of_frame[frame[segment]], account.op[segment], op_names, in_ops)
    classes = module_classes(account.stacks)
    modules = _main_parts(line_of_frame, functions.module, classes, by_frame[State.OP])
    device_us = _device_time(account, run, line_of_frame) / 1000
    run_us = max(run.total, 1) / 1000
    wall_us = times.sum(axis=0)
    is_listed = (wall_us > 0) | (device_us > 0)
    return [
        Line(
            NO_LINE if name == NO_FUNCTION else name,
            wall_us.item(number) / run_us,
            wall_us.item(number),
            op_us=times.item(State.OP, number),
            python_us=times.item(State.PYTHON, number),
            waiting_us=times.item(State.WAITING, number),
            not_recorded_us=times.item(State.NOT_RECORDED, number),
            device_us=device_us.item(number),
            ops=ops.get(number, ""),
            modules=modules.get(number, ""),
            thread="" if account.is_main else str(account.thread),
        )
        for name, number in places.items()
        if is_listed[number] and (account.is_main or name != NO_FUNCTION)
    ]


def line_rows(steps: Steps) -> list[Line]:
    """Return the lines of all threads, the largest first. The list is empty if the profile has no stacks."""
    main = steps.account
    if not main.stacks.are_known:
        return []
    rows = [row for account in (main, *main.other_threads) for row in _rows_of(account, steps.run)]
    return sorted(rows, key=lambda row: -max(row.wall_us, row.device_us))
