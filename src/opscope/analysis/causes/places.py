"""Finds the place in the program where a cost arises: the user's function or line if it is known, or else the op."""

import numpy as np

from opscope.analysis.account.functions import Functions
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.allocations.leaks import Leak
from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE, Array
from opscope.units import format_memory

_NEARLY_ALL = 0.9
Place = tuple[str, str]
"""The `where` and the `detail` of a finding."""


class Places:
    """Has one method for each cause, named after it. The method takes the time that the cause costs."""

    def __init__(self, timetable: Timetable, functions: Functions, time: Intervals, step_count: int) -> None:
        self._timetable = timetable
        self._trace = timetable.trace
        self._functions = functions
        self._time = time
        self._step_count = step_count

    def _largest_name(self, rows: Array, amounts: Array) -> str:
        names = np.append(self._timetable.name, NONE)[rows] + 1
        name = np.bincount(names, amounts, 1).argmax() - 1
        return "" if name == NONE else self._timetable.names[name]

    def _function_during(self, cost: Intervals) -> str | None:
        frames = len(self._trace.frames)
        return self._functions.largest(
            np.arange(frames + 1), self._timetable.calls.time_by_label(cost, frames)
        )

    def _range_during(self, cost: Intervals, *meanings: Meaning) -> str | None:
        names = self._timetable.names
        largest = self._timetable.occupancy(*meanings).time_by_label(cost, len(names)).argmax()
        return names[largest] if largest < len(names) else None

    def data_loading(self, cost: Intervals) -> Place:
        loader = self._range_during(cost, Meaning.DATA) or "DataLoader"
        detail = "The DataLoader has no workers." if "SingleProcess" in loader else ""
        return self._function_during(cost) or loader, detail

    def python(self, cost: Intervals) -> Place:
        timetable, functions = self._timetable, self._functions
        times = timetable.calls.time_by_label(cost, len(self._trace.frames))
        if where := functions.largest(np.arange(len(times)), times):
            (_, most), *others = functions.by_name(functions.users, times).most_common(2)
            if others and most < _NEARLY_ALL * cost.total:
                share = f"{most / cost.total:.0%}"
                return where, f"This function takes {share} of that time. The next largest is {others[0][0]}."
            return where, ""
        if where := self._range_during(cost, Meaning.LABEL):
            return where, ""
        if times.argmax() < len(self._trace.frames):  # all of the program is in installed packages
            return functions.by_name(functions.with_source[:-1], times[:-1]).most_common(1)[0][0], ""
        rows = timetable.rows(
            Meaning.OP, Meaning.COLLECTIVE_CALL, Meaning.DATA, Meaning.ZERO_GRAD, Meaning.OPTIMIZER_STEP
        )
        rows = rows[timetable.spans.track[rows] == timetable.main_track]
        following = np.append(rows, NONE)[timetable.spans.start[rows].searchsorted(cost.end)]
        name = self._largest_name(following, cost.end - cost.start)
        return f"before {name}" if name else "outside any op", ""

    def garbage_collection(self, cost: Intervals) -> Place:
        detail = f"The number of long garbage collections is {len(cost):,}, in {self._step_count:,} steps."
        return self.python(cost)[0], detail

    def recompilation(self, cost: Intervals) -> Place:
        compiled = [record for record in self._trace.info.context.compilations if record.function]
        repeats = [record for record in compiled if record.is_repeat] or compiled
        spent: dict[str, int] = {}
        for record in repeats:
            time = cost.between(np.array([record.start_ns]), np.array([record.end_ns])).item()
            spent[record.function] = spent.get(record.function, 0) + time
        if not spent:
            return self._function_during(cost) or "torch.compile", ""
        where = max(spent, key=spent.__getitem__)
        last = [record for record in repeats if record.function == where][-1]
        reason = "No reason was recorded." if last.is_repeat else "Each time it was a new function."
        if last.recompile_reason:
            reason = f"The last reason was: {last.recompile_reason.rstrip('.')}."
        if where.startswith("torch/"):  # a wrapper around one of torch's own modules
            where = self._function_during(cost) or "a compiled module of torch.nn"
        return where, f"The compiler ran {len(repeats)} times. {reason}"

    def _where_of_calls(self, rows: Array, amounts: Array) -> Place:
        """Return the user's function (or the op, if there is none) with the largest amount, and that op."""
        op = self._largest_name(self._timetable.outermost_op[rows], amounts)
        frames, calls = self._trace.tree.frame[rows], self._timetable.calls
        latest_change = calls.times.searchsorted(self._timetable.spans.start[rows], "right") - 1
        running = np.append(calls.label, NONE)[latest_change]
        return self._functions.largest(np.where(frames == NONE, running, frames), amounts) or op, op

    def host_sync(self, cost: Intervals) -> Place:
        spans, rows = self._timetable.spans, self._timetable.synchronizations
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        amounts = cost.between(spans.start[rows], np.append(spans.start[rows[1:]], self._time.end[-1]))
        where, op = self._where_of_calls(rows, amounts)
        return (
            where,
            f"The host waits for the device, mostly in {op}. The device then has no work left to do.",
        )

    def launch_bound(self, cost: Intervals) -> Place:
        spans, work = self._timetable.spans, self._timetable.device_work
        work = work[self._time.holds(spans.start[work])]
        work = work[np.argsort(spans.start[work], kind="stable")]
        waited = np.diff(cost.before(spans.start[work]), prepend=0)
        tree = self._trace.tree
        cause = np.where(tree.link[work] != NONE, tree.link[work], tree.launch[work])
        where, _ = self._where_of_calls(cause[cause != NONE], waited[cause != NONE])
        length = np.median(spans.end[work] - spans.start[work]) / 1000 if len(work) else 0
        detail = f"A step has {len(work) / self._step_count:,.0f} launches. The median kernel takes {length:.3g} us."
        return where or "the launching thread", detail

    def exposed_communication(self, cost: Intervals) -> Place:
        timetable, spans = self._timetable, self._timetable.spans
        rows = timetable.rows(Meaning.COLLECTIVE_KERNEL)
        if len(rows):
            amounts = cost.between(spans.start[rows], spans.end[rows])
            ops = np.where(self._trace.tree.link[rows] != NONE, self._trace.tree.link[rows], rows)
            function = self._functions.largest(spans.frame[ops], amounts)
        else:
            rows = timetable.rows(Meaning.COLLECTIVE)
            amounts = cost.between(spans.start[rows], spans.end[rows])
            function = self._function_during(cost)
        name = self._largest_name(rows, amounts)
        return function or name, f"Most of the time is in {name}." if function else ""

    def memory_leak(self, leak: Leak) -> Place:
        made, rows = self._trace.allocations, leak.allocations
        sizes = made.bytes[rows]
        line = int(np.bincount(made.place[rows] + 1, sizes).argmax()) - 1
        where = self._trace.texts[line] if line != NONE else self._functions.largest(made.frame[rows], sizes)
        ops = self._trace.tree.innermost(made.time[rows], made.track[rows])
        op = self._largest_name(self._timetable.outermost_op[ops], sizes)
        origin = f" by {op}" if op else ""
        module = int(np.bincount(self._trace.tree.module_of_frame[made.frame[rows]] + 1, sizes).argmax()) - 1
        if module != NONE and isinstance(owner := self._trace.owners[module], ModuleInfo):
            origin += f" in the module {owner.path or owner.cls_name}"
        detail = f"Memory grows by {format_memory(leak.bytes_per_step)} in each step."
        detail += f" It is allocated{origin}." if origin else ""
        return where or op or "outside any op", detail
