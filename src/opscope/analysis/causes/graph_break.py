"""A compiled function has a graph break, so some of it runs uncompiled."""

from functools import reduce
from operator import or_

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.vocabulary import Meaning
from opscope.analysis.causes.case import Case
from opscope.analysis.causes.cause import Cause, Diagnosis
from opscope.trace.compiled import region_id
from opscope.trace.context import Compilation
from opscope.trace.records import without_line
from opscope.trace.tables import NONE


class GraphBreak(Cause):
    name = "graph_break"
    order = 85
    needs_steps = False
    example = """
        @torch.compile(backend="eager")
        def normalize(x):
            x = x @ x
            if SLOW:
                print(end="")  # cause
            return x / x.norm()

        x = torch.ones(256, 256)
        normalize(x)

        def run():
            for _ in range(200):
                normalize(x)
    """

    def find(self, case: Case) -> Diagnosis | None:
        """The cost is the broken functions' time outside compiled graphs."""
        timetable = case.timetable
        latest = {record.id: record for record in case.trace.info.context.compilations if record.function}
        ran = {record: _time_in(case, record) for record in latest.values() if record.break_reason}
        is_unseen = not case.account.stacks.are_known  # only stacks show when an uncompiled function runs
        breaks = [record for record in ran if len(ran[record]) or (record.is_abandoned and is_unseen)]
        if not breaks:
            return None
        in_graphs = timetable.time_in(Meaning.GRAPH) or timetable.ops
        cost = case.host_cost(reduce(or_, ran.values()) - in_graphs - timetable.compiling)
        first = max(breaks, key=lambda record: ran[record].total)
        detail = first.break_reason.rstrip(".") + "."
        detail += " The whole function runs uncompiled." if first.is_abandoned else ""
        if others := sorted({record.break_place for record in breaks} - {first.break_place}):
            detail += f" There are other breaks at {', '.join(others)}."
        return Diagnosis(
            cost=cost,
            saved_ns=None,  # That depends on what the compiler makes of the larger graph.
            where=first.break_place,
            detail=detail,
            advice="Move this code out of the compiled function. To make each break an error, use fullgraph=True.",
        )


def _time_in(case: Case, compilation: Compilation) -> Intervals:
    """Return the time in which a function with a graph break ran."""
    timetable = case.timetable
    if compilation.is_abandoned:
        function = without_line(compilation.function)
        inside = case.functions.nearest(case.functions.marked(lambda name: without_line(name) == function))
        return case.account.at_frames(inside != NONE) & case.time
    is_this_function = np.array([region_id(op.name) == compilation.id for op in case.trace.signatures], bool)
    rows = timetable.rows(Meaning.REGION)
    return timetable.during(rows[is_this_function[timetable.spans.signature[rows]]]) & case.time
