"""The rows of `modules()`, and the section that they make."""

from dataclasses import replace
from typing import Any

from opscope.analysis.attribution.modules import ModuleRow, compiled_time, module_classes, module_tree
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.formats.table import gap_lines
from opscope.pickling import public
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
class ModuleRows(list[ModuleRow]):
    gaps: tuple[str, ...] = ()
    """What their profile lacks."""
    remark: str = ""

    def section(self, max_depth: int | None = None) -> Section:
        return Section(
            name="modules",
            title="Modules",
            hint="Each includes the modules inside it.",
            conclusion=self.remark,
            columns=_COLUMNS,
            rows=[_cells(row) for row in self if max_depth is None or row.depth <= max_depth],
            is_tree=True,
        )

    def table(self, max_depth: int | None = None) -> str:
        return as_text(self.section(max_depth)) + gap_lines(self.gaps)

    __str__ = table


def _of(trace: Trace, rows: list[ModuleRow]) -> ModuleRows:
    found = ModuleRows(rows)
    found.gaps = trace.info.gaps
    compiled, placed = compiled_time(trace)
    if compiled:
        found.remark = (
            f"Of {format_time(compiled)} in compiled code, {format_time(placed)} is traced to layers. The rest stays "
            "with the compiled module: it is in no layer, or the compiler recorded no origin, as for the backward pass."
        )
    return found


def by_module(trace: Trace) -> ModuleRows:
    return _of(trace, module_tree(trace))


def by_class(trace: Trace) -> ModuleRows:
    return _of(trace, module_classes(trace))


def class_section(trace: Trace) -> Section:
    return replace(by_class(trace).section(), name="classes", title="Module classes", hint="", is_tree=False)
