"""Finds out why one profile's steps are slow. A cause is reported only if it costs much time in more than one step."""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_

import numpy as np

from opscope.analysis.account.devices import idle_by_cause, long_python
from opscope.analysis.account.functions import Functions, users_python
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.step_bounds import WHOLE
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import find_leak
from opscope.analysis.causes.finding import Finding
from opscope.analysis.causes.places import Places
from opscope.trace.compiled import region_id
from opscope.trace.context import Compilation

ADVICE = {
    "data_loading": "Use more DataLoader workers to load batches in advance, or move this work out of the loop.",
    "python": "Make this code faster, vectorize it, or run it less often.",
    "garbage_collection": "Create fewer Python objects, or call gc.freeze() after start-up.",
    "recompilation": "Keep the changing value constant, pass it as a tensor, or mark the changing size as dynamic.",
    "graph_break": "Move this code out of the compiled function. To make each break an error, use fullgraph=True.",
    "host_sync": "Keep the value on the device, and read it on the host less often, such as once every 100 steps.",
    "launch_bound": "Launch fewer and larger kernels, by using a larger batch, torch.compile or CUDA graphs.",
    "exposed_communication": "Use async_op=True to overlap communication with compute, "
    "or use no_sync() to communicate less while you accumulate gradients.",
    "straggler": "Run opscope explain on this rank's file alone. Compare its data and machine with the other ranks.",
    "memory_leak": "Find what keeps these tensors alive, such as a list of outputs. Store plain numbers instead.",
}
LEAST_SHARE = {
    "data_loading": 0.25,
    "python": 0.2,
    "garbage_collection": 0.1,
    "recompilation": 0.05,
    "host_sync": 0.15,
    "launch_bound": 0.3,
    "exposed_communication": 0.2,
}
_LEAST_NS_AT_A_TIME = {"data_loading": 2_000_000, "python": 2_000_000, "exposed_communication": 1_000_000}
"""The minimum cost in a step. It keeps torch's own overhead, which is a large share of a toy model, from counting."""
_LEAST_NS_NOW_AND_THEN = 20_000_000
"""The minimum for a cost that most steps do not have. A busy machine causes shorter delays than this."""
_LEAST_NS_IN_ALL = 1_000_000
_MANY_LAUNCHES = 50
_MANY_SYNCS = 10
_WORTH_A_REMARK = 0.25
_DENSE_NS = 5000
_TRACING_SLOWDOWN = 1.75


class Causes:
    """Tests each cause on one profile. With a device, the host's time counts only while the device is idle."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._timetable = steps.timetable
        self._trace = steps.timetable.trace
        self._functions = Functions(self._trace)
        self.uses_device = len(self._timetable.rows(Meaning.KERNEL)) >= len(steps)
        self.lacks_steps = steps.definition == WHOLE and self._trace.info.is_whole_program
        """Without steps, a whole program's imports and set-up cannot be separated from its real work."""
        edges = steps.on_device if self.uses_device else (steps.start, steps.end)
        self._start, self._end = (edge[steps.counted] for edge in edges)
        self._time = Intervals.covering(self._start, self._end) if self.uses_device else steps.counted_time
        self._wall = self._time.between(self._start, self._end)
        self._places = Places(self._timetable, self._functions, self._time, len(self._wall))

    def findings(self) -> list[Finding]:
        findings = [*(() if self.lacks_steps else self._time_findings()), *self._graph_break(), *self._leak()]
        return sorted(findings, key=lambda finding: -finding.share)

    def _python(self) -> Intervals:
        """Return the long stretches without an op. With stacks, include the short ones in the user's own code."""
        timetable, functions = self._timetable, self._functions
        long = long_python(timetable) - timetable.calls.where(functions.is_importing)
        return (long | users_python(timetable, functions)) - Intervals.of(self._trace.info.context.own_pauses)

    @cached_property
    def idle(self) -> dict[str, Intervals]:
        """The device's idle time in the counted steps, by cause."""
        return idle_by_cause(self._timetable, self._timetable.device_work, self._time)

    def device_remark(self) -> str:
        """Describe what no finding covers: a device that is idle for another reason, or that only copies data."""
        if not self.uses_device:
            return ""
        timetable, wall = self._timetable, max(self._time.total, 1)
        cause = max(("host_op", "queued", "unknown"), key=lambda cause: self.idle[cause].total)
        copying = timetable.time_in(Meaning.TRANSFER) - timetable.time_in(Meaning.KERNEL)
        if (share := self.idle[cause].total / wall) >= _WORTH_A_REMARK:
            return f'The device is idle for {share:.0%} of the counted time (cause "{cause}"). See report --by idle.'
        if (share := (copying & self._time).total / wall) >= _WORTH_A_REMARK:
            return f"The device only copies data for {share:.0%} of the counted time. See report --by kernel."
        return ""

    def _costs(self) -> dict[str, Intervals]:
        timetable, phases = self._timetable, self._timetable.phases
        costs = {
            "data_loading": phases["data"],
            "python": self._python(),
            "garbage_collection": timetable.gc_pauses - phases["data"],
            "recompilation": phases["compile"] & self._recompiling(),
            "exposed_communication": phases["communication"],
        }
        if not self.uses_device:
            return costs
        has_many_launches = len(timetable.device_work) >= _MANY_LAUNCHES
        idle = self.idle
        return {
            "data_loading": idle["data_loading"],
            "python": idle["python"] & costs["python"],
            "garbage_collection": idle["garbage_collection"],
            "recompilation": idle["compile"] & costs["recompilation"],
            "exposed_communication": idle["communication"] | timetable.exposed_communication,
            "host_sync": idle["host_sync"],
            "launch_bound": idle["launch_bound"] if has_many_launches else Intervals.of([]),
        }

    def _recompiling(self) -> Intervals:
        """Return the time in repeated compilations of a function, or in all compilations if three steps have one."""
        compilations, compiling = self._trace.info.context.compilations, self._timetable.compiling
        if np.count_nonzero(self._steps.each(compiling)[self._steps.counted]) >= 3:
            return compiling
        return Intervals.of((record.start_ns, record.end_ns) for record in compilations if record.is_repeat)

    def _least_share(self, cause: str, cost: Intervals) -> float:
        timetable, least = self._timetable, LEAST_SHARE[cause]
        if cause == "host_sync":  # a step may need one synchronization, but it never needs many
            syncs = len(timetable.during(timetable.synchronizations))
            return least / 3 if syncs >= _MANY_SYNCS * len(self._steps) else least
        if cause in ("data_loading", "python") and len(times := timetable.calls.times):
            calls = (times.searchsorted(cost.end) - times.searchsorted(cost.start)).sum() / 2
            if cost.total < _DENSE_NS * (calls + len(cost)):  # recording so many calls made the cost larger
                return _TRACING_SLOWDOWN * least
        return least

    def _share(self, cause: str, cost: Intervals) -> float:
        """Return the cost's share of the time, or 0 if it is small once its largest step is left out."""
        each, wall = cost.between(self._start, self._end), self._wall
        others = np.argsort(each)[:-1] if len(each) >= 3 else slice(None)
        total = each[others].sum()
        if total < max(self._least_share(cause, cost) * wall[others].sum(), _LEAST_NS_IN_ALL):
            return 0
        at_a_time = np.average(each[others], weights=each[others])
        least_ns = _LEAST_NS_AT_A_TIME.get(cause, 0)
        if least_ns and np.median(each) < least_ns / 2:
            least_ns = _LEAST_NS_NOW_AND_THEN
        return float(each.sum() / wall.sum()) if at_a_time >= least_ns else 0

    def _time_findings(self) -> Iterator[Finding]:
        for cause, cost in self._costs().items():
            cost &= self._time
            if share := self._share(cause, cost):
                where, detail = getattr(self._places, cause)(cost)
                yield Finding(cause, share, where, ADVICE[cause], detail)

    def _run_with(self, compilation: Compilation) -> Intervals:
        """Return the time in which a function with a graph break ran."""
        timetable = self._timetable
        if compilation.is_abandoned:
            calls = self._trace.calls
            rows = np.array([name == compilation.function for name in self._functions.names])[calls.frame]
            return Intervals.covering(calls.start[rows], calls.end[rows]) & self._time
        is_this_function = [region_id(op.name) == compilation.id for op in self._trace.signatures]
        rows = timetable.rows(Meaning.REGION)
        return (
            timetable.during(rows[np.array(is_this_function, bool)[timetable.spans.signature[rows]]])
            & self._time
        )

    def _graph_break(self) -> Iterator[Finding]:
        """Yield the finding for graph breaks. The cost is the broken functions' time outside compiled graphs."""
        timetable = self._timetable
        latest = {record.id: record for record in self._trace.info.context.compilations if record.function}
        ran = {record: self._run_with(record) for record in latest.values() if record.break_reason}
        is_unseen = not len(self._trace.calls)  # only stacks show when an uncompiled function runs
        breaks = [record for record in ran if len(ran[record]) or (record.is_abandoned and is_unseen)]
        if not breaks:
            return
        in_graphs = timetable.time_in(Meaning.GRAPH) or timetable.ops
        cost = reduce(or_, ran.values()) - in_graphs - timetable.compiling - timetable.busy
        first = max(breaks, key=lambda record: ran[record].total)
        detail = first.break_reason.rstrip(".") + "."
        detail += " The whole function runs uncompiled." if first.is_abandoned else ""
        if others := sorted({record.break_place for record in breaks} - {first.break_place}):
            detail += f" There are other breaks at {', '.join(others)}."
        share = cost.total / max(self._time.total, 1)
        yield Finding("graph_break", share, first.break_place, ADVICE["graph_break"], detail)

    def _leak(self) -> Iterator[Finding]:
        if leak := find_leak(self._steps):
            where, detail = self._places.memory_leak(leak)
            yield Finding("memory_leak", 0, where, ADVICE["memory_leak"], detail, leak.bytes_per_step)
