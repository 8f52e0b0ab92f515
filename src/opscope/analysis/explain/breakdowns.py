"""Splits the cost of a finding by line, so that its evidence adds up to it."""

from collections import Counter, defaultdict

import numpy as np

from opscope.analysis.account.functions import NO_FUNCTION
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.lines import NO_LINE
from opscope.analysis.account.segments import State
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Diagnosis
from opscope.analysis.evidence import Breakdown, Evidence, Part
from opscope.trace.records import ENGINE_PREFIX
from opscope.trace.tables import NONE, Array, distinct

_MOST_MOMENTS = 300
_STATES = {
    State.OP: "autograd",
    State.PYTHON: "Python",
    State.WAITING: "waiting",
    State.NOT_RECORDED: "not recorded",
}


def _parts(case: Case, frames: Array, doing: Array, names: list[str], amounts: Array) -> list[Part]:
    """Sum the amounts by line. Without lines, sum them by what is being done."""
    functions = case.functions
    keys = (functions.place[frames].astype(np.int64) + 1) * len(names) + doing
    pairs, pair = distinct(keys, len(functions.names) * len(names))
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for packed, amount in zip(pairs.tolist(), np.bincount(pair, amounts).tolist(), strict=True):
        line = functions.names[packed // len(names) - 1]
        what = names[packed % len(names)].removeprefix(ENGINE_PREFIX)
        if line == NO_FUNCTION:
            line = NO_LINE if case.account.stacks.are_known else what
        totals[line][what] += amount
    largest = {line: by_what.most_common(1)[0][0] for line, by_what in totals.items()}
    return [Part(line, "" if what == line else what, totals[line].total()) for line, what in largest.items()]


def _on_the_host(case: Case, cost: Intervals) -> list[Part]:
    account = case.account
    lengths = account.lengths(cost)
    used = np.flatnonzero(lengths)
    names = [*case.timetable.names, *_STATES.values()]
    op = account.op[used]
    doing = np.where(
        op == NONE, len(case.timetable.names) + account.segments.state[used].astype(np.int64), op
    )
    parts = _parts(case, account.segments.frame[used], doing, names, lengths[used])
    return [*parts, Part("after the host's last event", "", cost.total - int(lengths.sum()))]


def _on_the_device(case: Case, cost: Intervals) -> list[Part]:
    """Work counts for the line that launched it. Kernels that overlap share their time."""
    timetable = case.timetable
    work = timetable.device_work
    lengths = cost.between(timetable.spans.start[work], timetable.spans.end[work])
    if not lengths.any():
        return []
    used = work[lengths > 0]
    amounts = lengths[lengths > 0] * (cost.total / lengths.sum())
    return _parts(case, case.account.stacks.of_work(used), timetable.name[used], timetable.names, amounts)


def _telling_step(case: Case, cost: Intervals) -> int | None:
    """Choose the step in the middle of the cost: half of it lies in steps that have more."""
    each = cost.between(case.start, case.end)
    order = np.argsort(each, kind="stable")
    return int(order[np.cumsum(each[order]).searchsorted(each.sum() / 2)]) if each.any() else None


def evidence_of(case: Case, diagnosis: Diagnosis) -> Evidence:
    if diagnosis.evidence is not None:
        return diagnosis.evidence
    cost = diagnosis.cost
    whole = max(case.time.total, 1)
    if not isinstance(cost, Intervals):
        part = Part(diagnosis.where, "an estimate, spread over the steps", cost)
        return Evidence(breakdowns=[Breakdown("Its time in the counted steps", "ns", [part], whole)])
    cost &= case.time
    busy = cost & case.timetable.busy if case.uses_device else Intervals.of([])
    parts = _on_the_host(case, cost - busy) + _on_the_device(case, busy)
    breakdown = Breakdown.of("Its time in the counted steps", "ns", parts, whole)
    if (counted := _telling_step(case, cost)) is None:
        return Evidence(breakdowns=[breakdown])
    in_step = cost & Intervals.of([(case.start[counted], case.end[counted])])
    longest = in_step.take(np.sort(np.argsort(in_step.start - in_step.end, kind="stable")[:_MOST_MOMENTS]))
    origin = case.trace.info.start_ns
    moments = zip((longest.start - origin).tolist(), (longest.end - origin).tolist(), strict=True)
    return Evidence(breakdowns=[breakdown], step=int(case.steps.counted[counted]), moments=list(moments))
