"""The section of `opscope diff`."""

from collections.abc import Iterable

from opscope.analysis.diff import Change
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.units import format_memory, format_time

_COLUMNS = (
    Column("name", "Name", lambda name: name[:60]),
    Column("measure", "Measure"),
    Column("before", "Before"),
    Column("after", "After"),
    Column("change", "Change"),
)


def _cells(change: Change) -> dict[str, str]:
    """As text, since a row's unit depends on its measure."""

    def amount(value: float) -> str:
        return format_memory(int(value)) if "memory" in change.measure else format_time(value)

    return {
        "name": change.name,
        "measure": change.measure,
        "before": amount(change.before),
        "after": amount(change.after),
        "change": f"{change.percent:+.1f}%" if change.before else "new",
    }


def section(found: Iterable[Change]) -> Section:
    return Section(name="changes", title="Changes", columns=_COLUMNS, rows=[_cells(one) for one in found])


def table(found: Iterable[Change]) -> str:
    return as_text(section(found))
