"""The result of `modules()`, and its table."""

from dataclasses import replace
from typing import Any

from opscope.analysis.attribution.modules import ModuleRow, compiled_time, module_classes, module_tree
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.formats.table import gap_lines
from opscope.pickling import public
from opscope.results.notebook import Displayed
from opscope.trace.trace import Trace
from opscope.units import format_count, format_memory, format_time

_COLUMNS = (
    Column("label", "Module", is_exported=False),
    Column("name"),
    Column("cls_name"),
    Column("depth"),
    Column("calls", "Calls"),
    Column("forward_time", "Forward", format_time, has_bars=True),
    Column("backward_time", "Backward", format_time, has_bars=True),
    Column("device_time", "Device", format_time, is_optional=True, has_bars=True),
    Column("flops", "FLOPs", format_count, is_optional=True),
    Column("allocated", "Allocated", format_memory, is_optional=True),
)


def _cells(row: ModuleRow) -> dict[str, Any]:
    label = row.name if row.name == row.cls_name else f"{row.name} ({row.cls_name})"
    return vars(row) | {"label": label, "module": None}


@public
class ModuleRows(Displayed, list[ModuleRow]):
    """A list of `ModuleRow` objects, as `Profile.modules()` returns it. `gaps` says what a partial profile lacks."""

    gaps: tuple[str, ...] = ()
    remark: str = ""
    """Says how much of the time in compiled code was assigned to layers."""

    def section(self, max_depth: int | None = None) -> Section:
        """Return the columns and rows in the form that the report formats take."""
        return Section(
            name="modules",
            title="Modules",
            hint="Each row includes the modules inside that module.",
            conclusion=self.remark,
            columns=_COLUMNS,
            rows=[_cells(row) for row in self if max_depth is None or row.depth <= max_depth],
            is_tree=True,
        )

    def table(self, max_depth: int | None = None) -> str:
        """Return the rows as a text table, down to `max_depth`. The outermost modules have depth 0."""
        return as_text(self.section(max_depth)) + gap_lines(self.gaps)

    __str__ = table


def by_module(trace: Trace, by_class: bool = False) -> ModuleRows:
    rows = ModuleRows(module_classes(trace) if by_class else module_tree(trace))
    rows.gaps = trace.info.gaps
    compiled, in_layers = compiled_time(trace)
    if compiled:
        rows.remark = (
            f"Compiled code took {format_time(compiled)}, of which {format_time(in_layers)} is assigned to layers. "
            "The rest counts for the compiled module as a whole. Either it belongs to no layer, or the compiler "
            "recorded no origin for it, as in the backward pass."
        )
    return rows


def class_section(trace: Trace) -> Section:
    section = by_module(trace, by_class=True).section()
    return replace(section, name="classes", title="Module classes", hint="", is_tree=False)
