"""Why one profile's steps are slow. A cause is named only if it costs much, and in more than one step."""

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
    "data_loading": "Load ahead with more DataLoader workers, or move this work out of the loop.",
    "python": "Make this code cheaper, vectorize it, or run it less often.",
    "garbage_collection": "Make fewer Python objects, or call gc.freeze() after start-up.",
    "recompilation": "Keep this value the same from call to call, pass it as a tensor, or mark the size dynamic.",
    "graph_break": "Move this out of the compiled function. fullgraph=True turns each break into an error.",
    "host_sync": "Keep the value on the device, and read it once in many steps.",
    "launch_bound": "Launch fewer and larger kernels: a larger batch, torch.compile, or CUDA graphs.",
    "exposed_communication": "Overlap it with compute, or communicate less: async_op=True, or no_sync() to accumulate.",
    "straggler": "Explain this rank's file alone, and compare its data and its machine with the others'.",
    "memory_leak": "Find what keeps these tensors, such as a list of outputs, and keep only numbers.",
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
"""In the steps that have it. In a toy model, torch's own overhead takes a large share, and less time than this."""
_LEAST_NS_NOW_AND_THEN = 20_000_000
"""A busy machine holds up a few steps for less than this."""
_LEAST_NS_IN_ALL = 1_000_000
_MANY_LAUNCHES = 50
_MANY_SYNCS = 10
_WORTH_A_REMARK = 0.25
_DENSE_NS = 5000


class Causes:
    """With a device, the host's time counts only while the device has nothing to do."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._timetable, self._trace = steps, steps.timetable, steps.timetable.trace
        self._functions = Functions(self._trace)
        self.uses_device = len(self._timetable.rows(Meaning.KERNEL)) >= len(steps)
        self.lacks_steps = steps.sign == WHOLE and self._trace.info.is_whole_program
        """Then its imports and set-up cannot be told from its work."""
        edges = steps.on_device if self.uses_device else (steps.start, steps.end)
        self._start, self._end = (edge[steps.counted] for edge in edges)
        self._time = Intervals.covering(self._start, self._end) if self.uses_device else steps.counted_time
        self._wall = self._time.between(self._start, self._end)
        self._places = Places(self._timetable, self._functions, self._time, len(self._wall))

    def findings(self) -> list[Finding]:
        found = [*(() if self.lacks_steps else self._of_time()), *self._graph_break(), *self._leak()]
        return sorted(found, key=lambda finding: -finding.share)

    def _python(self) -> Intervals:
        """Long stretches without an op, and with stacks also the short ones in the user's own code."""
        timetable, functions = self._timetable, self._functions
        long = long_python(timetable) - timetable.calls.where(functions.is_importing)
        return (long | users_python(timetable, functions)) - Intervals.of(self._trace.info.context.own_pauses)

    @cached_property
    def idle(self) -> dict[str, Intervals]:
        """By cause, in the counted steps."""
        return idle_by_cause(self._timetable, self._timetable.device_work, self._time)

    def device_remark(self) -> str:
        """On what no finding covers: a device that waits for something else, or only copies."""
        if not self.uses_device:
            return ""
        timetable, wall = self._timetable, max(self._time.total, 1)
        cause = max(("host_op", "queued", "unknown"), key=lambda cause: self.idle[cause].total)
        copying = timetable.during(timetable.rows(Meaning.TRANSFER)) - timetable.during(
            timetable.rows(Meaning.KERNEL)
        )
        if (share := self.idle[cause].total / wall) >= _WORTH_A_REMARK:
            return f"The device is idle for {share:.0%} of that time with the cause {cause}: see report --by idle."
        if (share := (copying & self._time).total / wall) >= _WORTH_A_REMARK:
            return f"The device only copies for {share:.0%} of that time: see report --by kernel."
        return ""

    def _costs(self) -> dict[str, Intervals]:
        timetable, phases = self._timetable, self._timetable.phases
        costs = {
            "data_loading": phases["data"],
            "python": self._python(),
            "garbage_collection": timetable.collecting - phases["data"],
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
        """One function again, or anything in three steps or more."""
        compilations, compiling = self._trace.info.context.compilations, self._timetable.compiling
        if np.count_nonzero(self._steps.each(compiling)[self._steps.counted]) >= 3:
            return compiling
        return Intervals.of((one.start_ns, one.end_ns) for one in compilations if one.is_repeat)

    def _least_share(self, cause: str, cost: Intervals) -> float:
        timetable, least = self._timetable, LEAST_SHARE[cause]
        if cause == "host_sync":  # a step may need one, but not many
            return (
                least / 3
                if len(timetable.during(timetable.synchronizations)) >= _MANY_SYNCS * len(self._steps)
                else least
            )
        if cause in ("data_loading", "python") and len(times := timetable.calls.times):
            calls = (times.searchsorted(cost.end) - times.searchsorted(cost.start)).sum() / 2
            if cost.total < _DENSE_NS * (calls + len(cost)):  # recording so many has made it longer
                return 1.75 * least
        return least

    def _share(self, cause: str, cost: Intervals) -> float:
        """0 unless it is large even without the step in which it is largest."""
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

    def _of_time(self) -> Iterator[Finding]:
        for cause, cost in self._costs().items():
            cost &= self._time
            if share := self._share(cause, cost):
                where, detail = getattr(self._places, cause)(cost)
                yield Finding(cause, share, where, ADVICE[cause], detail)

    def _run_with(self, compilation: Compilation) -> Intervals:
        """When a function ran that was compiled with a graph break."""
        timetable = self._timetable
        if compilation.is_abandoned:
            calls = self._trace.calls
            rows = np.array([name == compilation.function for name in self._functions.names])[calls.frame]
            return Intervals.covering(calls.start[rows], calls.end[rows]) & self._time
        is_its = [region_id(one.name) == compilation.id for one in self._trace.signatures]
        rows = timetable.rows(Meaning.REGION)
        return timetable.during(rows[np.array(is_its, bool)[timetable.spans.signature[rows]]]) & self._time

    def _graph_break(self) -> Iterator[Finding]:
        """It costs the time in the broken functions in which no compiled graph runs."""
        timetable = self._timetable
        latest = {one.id: one for one in self._trace.info.context.compilations if one.function}
        ran = {one: self._run_with(one) for one in latest.values() if one.break_reason}
        is_unseen = not len(self._trace.calls)  # an uncompiled function leaves no trace but its calls
        breaks = [one for one in ran if len(ran[one]) or (one.is_abandoned and is_unseen)]
        if not breaks:
            return
        graphs = timetable.during(timetable.rows(Meaning.GRAPH))
        cost = (
            reduce(or_, ran.values())
            - (graphs if len(graphs) else timetable.ops)
            - timetable.compiling
            - timetable.busy
        )
        first = max(breaks, key=lambda one: ran[one].total)
        detail = first.break_reason.rstrip(".") + "."
        detail += " The whole function runs uncompiled." if first.is_abandoned else ""
        if others := sorted({one.break_place for one in breaks} - {first.break_place}):
            detail += f" Other breaks: {', '.join(others)}."
        share = cost.total / max(self._time.total, 1)
        yield Finding("graph_break", share, first.break_place, ADVICE["graph_break"], detail)

    def _leak(self) -> Iterator[Finding]:
        if leak := find_leak(self._steps):
            where, detail = self._places.memory_leak(leak)
            yield Finding("memory_leak", 0, where, ADVICE["memory_leak"], detail, leak.bytes_per_step)
