"""Where in the program a cost comes about: the user's function or line if the profile has it, else the op."""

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
"""Where, and what else there is to say."""


class Places:
    """It has a method for each cause, which is given the moments that the cause costs."""

    def __init__(self, timetable: Timetable, functions: Functions, time: Intervals, step_count: int) -> None:
        self._timetable, self._trace, self._functions = timetable, timetable.trace, functions
        self._time, self._step_count = time, step_count

    def _dearest_name(self, rows: Array, amounts: Array) -> str:
        names = np.append(self._timetable.name, NONE)[rows] + 1
        name = np.bincount(names, amounts, 1).argmax() - 1
        return "" if name == NONE else self._timetable.names[name]

    def _function_during(self, cost: Intervals) -> str | None:
        frames = len(self._trace.frames)
        return self._functions.dearest(
            np.arange(frames + 1), self._timetable.calls.time_by_label(cost, frames)
        )

    def _range_during(self, cost: Intervals, *meanings: Meaning) -> str | None:
        names = self._timetable.names
        dearest = self._timetable.occupancy(*meanings).time_by_label(cost, len(names)).argmax()
        return names[dearest] if dearest < len(names) else None

    def data_loading(self, cost: Intervals) -> Place:
        loader = self._range_during(cost, Meaning.DATA) or "DataLoader"
        detail = "The DataLoader has no workers." if "SingleProcess" in loader else ""
        return self._function_during(cost) or loader, detail

    def python(self, cost: Intervals) -> Place:
        timetable, functions = self._timetable, self._functions
        times = timetable.calls.time_by_label(cost, len(self._trace.frames))
        if where := functions.dearest(np.arange(len(times)), times):
            (_, most), *others = functions.by_name(functions.users, times).most_common(2)
            if others and most < _NEARLY_ALL * cost.total:
                return where, f"This function has {most / cost.total:.0%} of that. Next is {others[0][0]}."
            return where, ""
        if where := self._range_during(cost, Meaning.LABEL):
            return where, ""
        if times.argmax() < len(self._trace.frames):  # the whole program is installed
            return functions.by_name(functions.with_source[:-1], times[:-1]).most_common(1)[0][0], ""
        rows = timetable.rows(
            Meaning.OP, Meaning.COLLECTIVE_CALL, Meaning.DATA, Meaning.ZERO_GRAD, Meaning.OPTIMIZER_STEP
        )
        rows = rows[timetable.spans.track[rows] == timetable.main_track]
        following = np.append(rows, NONE)[timetable.spans.start[rows].searchsorted(cost.end)]
        name = self._dearest_name(following, cost.end - cost.start)
        return f"before {name}" if name else "outside any op", ""

    def garbage_collection(self, cost: Intervals) -> Place:
        per_step = len(cost) / self._step_count
        return self.python(cost)[0], f"{per_step:.3g} long collections in a step, on average."

    def recompilation(self, cost: Intervals) -> Place:
        compiled = [one for one in self._trace.info.context.compilations if one.function]
        repeats = [one for one in compiled if one.is_repeat] or compiled
        spent: dict[str, int] = {}
        for one in repeats:
            time = cost.between(np.array([one.start_ns]), np.array([one.end_ns])).item()
            spent[one.function] = spent.get(one.function, 0) + time
        if not spent:
            return self._function_during(cost) or "torch.compile", ""
        where = max(spent, key=spent.__getitem__)
        last = [one for one in repeats if one.function == where][-1]
        reason = last.recompile_reason or (
            "none was recorded" if last.is_repeat else "each is a new function"
        )
        if where.startswith("torch/"):  # a wrapper around one of torch's own modules
            where = self._function_during(cost) or "a compiled module of torch.nn"
        return where, f"Compiled {len(repeats)} times. The last reason: {reason}"

    def _where_of_calls(self, rows: Array, amounts: Array) -> Place:
        """The user's function, else the op; and the op."""
        op = self._dearest_name(self._timetable.outermost_op[rows], amounts)
        frames, calls = self._trace.tree.frame[rows], self._timetable.calls
        running = np.append(calls.label, NONE)[
            calls.times.searchsorted(self._timetable.spans.start[rows], "right") - 1
        ]
        return self._functions.dearest(np.where(frames == NONE, running, frames), amounts) or op, op

    def host_sync(self, cost: Intervals) -> Place:
        spans, rows = self._timetable.spans, self._timetable.synchronizations
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        amounts = cost.between(spans.start[rows], np.append(spans.start[rows[1:]], self._time.end[-1]))
        where, op = self._where_of_calls(rows, amounts)
        return where, f"The device runs dry when the host waits for it, mostly in {op}."

    def launch_bound(self, cost: Intervals) -> Place:
        spans, work = self._timetable.spans, self._timetable.device_work
        work = work[self._time.holds(spans.start[work])]
        work = work[np.argsort(spans.start[work], kind="stable")]
        waited = np.diff(cost.before(spans.start[work]), prepend=0)
        tree = self._trace.tree
        cause = np.where(tree.link[work] != NONE, tree.link[work], tree.launch[work])
        where, _ = self._where_of_calls(cause[cause != NONE], waited[cause != NONE])
        length = np.median(spans.end[work] - spans.start[work]) / 1000 if len(work) else 0
        return (
            where or "the launching thread",
            f"{len(work) / self._step_count:,.0f} launches in a step, with a median of {length:.3g} us on the device.",
        )

    def exposed_communication(self, cost: Intervals) -> Place:
        timetable, spans = self._timetable, self._timetable.spans
        rows = timetable.rows(Meaning.COLLECTIVE_KERNEL)
        if len(rows):
            amounts = cost.between(spans.start[rows], spans.end[rows])
            ops = np.where(self._trace.tree.link[rows] != NONE, self._trace.tree.link[rows], rows)
            function = self._functions.dearest(spans.frame[ops], amounts)
        else:
            rows = timetable.rows(Meaning.COLLECTIVE)
            amounts, function = cost.between(spans.start[rows], spans.end[rows]), self._function_during(cost)
        name = self._dearest_name(rows, amounts)
        return function or name, f"Mostly {name}." if function else ""

    def memory_leak(self, leak: Leak) -> Place:
        made, rows = self._trace.allocations, leak.allocations
        sizes = made.bytes[rows]
        line = int(np.bincount(made.place[rows] + 1, sizes).argmax()) - 1
        where = self._trace.texts[line] if line != NONE else self._functions.dearest(made.frame[rows], sizes)
        ops = self._trace.tree.innermost(made.time[rows], made.track[rows])
        op = self._dearest_name(self._timetable.outermost_op[ops], sizes)
        by_op = f", allocated by {op}" if op else ""
        module = int(np.bincount(self._trace.tree.module_of_frame[made.frame[rows]] + 1, sizes).argmax()) - 1
        if module != NONE and isinstance(owner := self._trace.owners[module], ModuleInfo):
            by_op += f" in the module {owner.path or owner.cls_name}"
        return (
            where or op or "outside any op",
            f"{format_memory(leak.bytes_per_step)} more in each step{by_op}.",
        )
