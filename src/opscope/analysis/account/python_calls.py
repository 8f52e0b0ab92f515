"""Sums the main thread's time outside ops by Python function. This needs `with_stack`."""

from dataclasses import dataclass

import numpy as np

from opscope.analysis.account.functions import NO_FUNCTION, Functions
from opscope.analysis.account.timetable import Timetable


@dataclass
class FunctionRow:
    """One function's time on the main thread outside ops, in microseconds."""

    function: str
    calls: int
    self_us: float  # includes the built-in functions that it calls
    with_libraries_us: float  # includes the installed code that it calls; 0 unless the function is the user's


def function_rows(timetable: Timetable) -> list[FunctionRow]:
    trace = timetable.trace
    functions = Functions.of_calls(trace)
    times = timetable.calls.time_by_label(timetable.whole - timetable.outside_python, len(trace.frames))
    self_ns = functions.by_name(functions.with_source, times).most_common()
    with_libraries_ns = functions.by_name(functions.users, times)
    del with_libraries_ns[NO_FUNCTION]
    frames = trace.calls.frame[trace.calls.track == timetable.main_track]
    calls = functions.by_name(frames, np.ones(len(frames)))
    return [FunctionRow(name, calls[name], ns / 1000, with_libraries_ns[name] / 1000) for name, ns in self_ns]
