"""The table of the user's lines, and each event's step, phase and line."""

from dataclasses import replace

import numpy as np

from opscope.analysis.account.account import PHASES
from opscope.analysis.account.functions import NO_FUNCTION
from opscope.analysis.account.lines import Line, line_rows
from opscope.analysis.account.steps import Steps
from opscope.formats.data_frames import Placement
from opscope.formats.section import Column, Section
from opscope.results.rows import Rows
from opscope.trace.selection import caused_at
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace
from opscope.units import format_fraction, format_time

_LINES = Section(
    name="lines",
    title="Lines",
    columns=(
        Column("where", "Line", is_text=True),
        Column("share", "Share", format_fraction, has_bars=True),
        Column("wall_us", "Wall", format_time),
        Column("op_us", "In ops", format_time),
        Column("python_us", "Python", format_time),
        Column("waiting_us", "Waiting", format_time, is_optional=True),
        Column("not_recorded_us", "Not recorded", format_time, is_optional=True),
        Column("device_us", "Device", format_time, is_optional=True),
        Column("thread", "Thread", is_optional=True, is_text=True),
        Column("ops", "Ops", is_optional=True, is_text=True),
        Column("modules", "Modules", is_optional=True, is_text=True),
    ),
    rows=(),
    sorted_by="share",
    when_empty="The profile has no lines. Record with opscope run, with_lines=True or with_stack=True.",
    hint="The table leaves out the start-up. A backward op counts for the line of its forward op.",
)
_IN_BRIEF = ("where", "share", "device_us", "thread", "ops", "modules")


def by_line(trace: Trace) -> Rows[Line]:
    return Rows(line_rows(Steps.of(trace)), _LINES, trace.info.gaps)


def in_brief(lines: list[Line]) -> str:
    """Return a table with few enough columns to fit beside the findings."""
    columns = [column for column in _LINES.columns if column.key in _IN_BRIEF]
    return Rows(lines, replace(_LINES, columns=columns)).table() if lines else ""


def placement(trace: Trace) -> Placement:
    """A device's work has the step, the phase and the line of its launch."""
    steps = Steps.of(trace)
    account = steps.account
    time = caused_at(trace)
    position = steps.start.searchsorted(time, "right") - 1
    step = np.where((position >= 0) & (time < steps.end[position]), steps.numbers[position], NONE)
    phase = np.full(len(time), len(PHASES))
    for number, name in enumerate(PHASES):
        phase[account.phases[name].holds(time)] = number
    frame = account.stacks.of_spans.copy()
    frame[steps.timetable.device_work] = account.stacks.of_work(steps.timetable.device_work)
    names = ["" if name == NO_FUNCTION else name for name in account.functions.names]
    return Placement(step, [*PHASES, ""], phase, names, account.functions.place[frame])
