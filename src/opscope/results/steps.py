"""The tables of steps, of the stages of inference, and of Python functions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from opscope.analysis.account.latency import Latency, latency_rows
from opscope.analysis.account.python_calls import FunctionRow, function_rows
from opscope.analysis.account.steps import Step, Steps
from opscope.analysis.explain.summary import describe_steps
from opscope.formats.section import Column, Section
from opscope.results.rows import Rows
from opscope.trace.processes import by_process
from opscope.trace.trace import Trace
from opscope.units import format_count, format_known_time, format_memory, format_time

_BATCH_SIZES_IN_BRIEF = 4


def _count_if_known(count: int | None) -> str:
    return "" if count is None else format_count(count)


def _count_or_all(count: int | None) -> str:
    return _count_if_known(count) or "all"


_STAGES = Section(
    name="stages",
    title="Prefill and decode",
    columns=(
        Column("stage", "Stage"),
        Column("batch_size", "Batch", _count_or_all, is_optional=True),
        Column("steps", "Steps", format_count),
        Column("median_us", "Median", format_time, has_bars=True),
        Column("p99_us", "99th percentile", format_time),
        Column("device_median_us", "Median on the device", format_time, is_optional=True),
    ),
    rows=(),
    when_empty="The profile has no iterations of a server or of generate().",
    hint="A step lasts until the device has finished its work.",
)
_STEP_COLUMNS = (
    Column("step", "Step"),
    Column("kind", "Kind", is_optional=True, is_text=True),
    Column("stage", "Stage", is_optional=True, is_text=True),
    Column("batch_size", "Batch", _count_if_known, is_optional=True),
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
    first, *others = by_process(trace)
    steps = Steps.of(first)
    summary = describe_steps(steps)
    if others:
        summary += f"\nThe file has {1 + len(others)} processes. These are the steps of the first."
    layout = Section(name="steps", title="Steps", columns=_STEP_COLUMNS, rows=(), conclusion=summary)
    return Rows(steps.rows(), layout, trace.info.gaps)


def by_stage(trace: Trace) -> Rows[Latency]:
    return Rows(latency_rows(Steps.of(by_process(trace)[0])), _STAGES, trace.info.gaps)


def stages_in_brief(rows: Sequence[Latency]) -> str:
    """Return a table of the stages, each with its most frequent batch sizes."""
    if not rows:
        return ""
    shown = []
    for _, of_stage in groupby(rows, lambda row: row.stage):
        whole, *by_size = of_stage
        frequent = sorted(by_size, key=lambda row: -row.steps)[:_BATCH_SIZES_IN_BRIEF]
        shown += by_size if len(by_size) == 1 else [whole, *(row for row in by_size if row in frequent)]
    meaning = "A prefill is the time to the first token, and a decode step the time for each later one."
    return Rows(shown, replace(_STAGES, conclusion=meaning)).table()


def by_function(trace: Trace) -> Rows[FunctionRow]:
    return Rows(function_rows(Steps.of(trace).timetable), _FUNCTIONS, trace.info.gaps)
