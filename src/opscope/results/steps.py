"""The tables of steps and of Python functions."""

from opscope.analysis.account.python_calls import FunctionRow, function_rows
from opscope.analysis.account.steps import Step, Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.explain.summary import describe_steps
from opscope.formats.section import Column, Section
from opscope.results.rows import Rows
from opscope.trace.trace import Trace
from opscope.units import format_count, format_known_time, format_memory, format_time

_STEP_COLUMNS = (
    Column("step", "Step"),
    Column("kind", "Kind", is_optional=True, is_text=True),
    Column("start_us"),
    Column("wall_us", "Wall", format_time, has_bars=True),
    Column("data_us", "Data", format_time),
    Column("forward_us", "Forward", format_time),
    Column("backward_us", "Backward", format_time),
    Column("optimizer_us", "Optimizer", format_time),
    Column("communication_us", "Communication", format_time, is_optional=True),
    Column("compile_us", "Compile", format_time, is_optional=True),
    Column("python_us", "Other", format_time),
    Column("waiting_us", "Of which waiting", format_time, is_optional=True),
    Column("device_busy_us", "Device busy", format_time, is_optional=True),
    Column("device_wait_us", "Waiting for it", format_time, is_optional=True),
    Column("cpu_us", "CPU time", format_known_time, is_optional=True),
    Column("core_wait_us", "No core", format_known_time, is_optional=True),
    Column("page_faults", "Page faults", format_count, is_optional=True),
    Column("resident_bytes", "Resident", format_memory, is_optional=True),
)
_FUNCTIONS = Section(
    name="python",
    title="Python functions",
    columns=(
        Column("function", "Function"),
        Column("calls", "Calls", format_count),
        Column("self_us", "Self", format_time, has_bars=True),
        Column("with_libraries_us", "With libraries", format_time, has_bars=True),
    ),
    rows=(),
    sorted_by="self_us",
    hint="The table shows the main thread's time outside ops. "
    "For your own functions, the last column includes the installed packages that they call.",
)


def by_step(trace: Trace) -> Rows[Step]:
    steps = Steps(Timetable(trace))
    summary = describe_steps(steps)
    layout = Section(name="steps", title="Steps", columns=_STEP_COLUMNS, rows=(), conclusion=summary)
    return Rows(steps.rows(), layout, trace.info.gaps)


def by_function(trace: Trace) -> Rows[FunctionRow]:
    return Rows(function_rows(Timetable(trace)), _FUNCTIONS, trace.info.gaps)
