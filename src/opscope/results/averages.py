"""The rows that `key_averages()` returns, and their table."""

import html
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from opscope.analysis.ops.averages import SUMMED, SUMMED_TIMES, Average, Grouping, sum_events
from opscope.errors import warn
from opscope.formats.data_frames import optional
from opscope.formats.renderers import as_csv, as_json
from opscope.formats.section import Column, Figure, Section
from opscope.formats.table import Layout, columns_of, device_neutral, gap_lines, render, sort_rows, up_to
from opscope.pickling import public
from opscope.results.tabular import Tabular
from opscope.trace.records import EventKind
from opscope.trace.tables import Array
from opscope.trace.trace import Trace
from opscope.units import format_count, format_memory, format_time
from opscope.utils.files import StrPath, write_text

_COLUMNS = (
    Column("key", "Name"),
    Column("count", "Calls", format_count),
    Column("flops", "FLOPs", format_count, is_optional=True),
    Column("cpu_time_total", "CPU total", format_time),
    Column("self_cpu_time_total", "Self CPU", format_time, has_bars=True),
    Column("device_time_total", "Device total", format_time, is_optional=True),
    Column("self_device_time_total", "Self device", format_time, is_optional=True, has_bars=True),
    Column("cpu_memory_usage"),
    Column("self_cpu_memory_usage", "Self CPU memory", format_memory, is_optional=True),
    Column("device_memory_usage"),
    Column("self_device_memory_usage", "Self device memory", format_memory, is_optional=True),
    Column("device_type"),
    Column("input_shapes", "Input shapes", is_optional=True),
    Column("stack", "Stack", is_optional=True),
)


def _record(row: Average) -> dict[str, Any]:
    record = {name: getattr(row, name) for name in ("key", *SUMMED)}
    record |= {name: float(record[name]) for name in SUMMED_TIMES}  # also 0, so that a column has one type
    record["device_type"] = row.device_type.name
    record["input_shapes"] = str(row.input_shapes)
    record["stack"] = ";".join(row.stack)
    return record


def _tag_of(row: Average) -> str:
    """Return the tag that the HTML page shows beside a row that is not an op."""
    if row.kind is EventKind.DEVICE:
        return "label on the device" if row.is_user_annotation else "on the device"
    return "label" if row.kind is EventKind.LABEL else ""


@public
class Averages(list[Average], Tabular):
    """A list of `Average` rows, as `key_averages()` returns it. `gaps` says what a partial profile lacks."""

    gaps: tuple[str, ...] = ()

    def __init__(
        self,
        rows: Iterable[Average] = (),
        *,
        profile_memory: bool = False,
        with_flops: bool = False,
        gaps: tuple[str, ...] = (),
    ) -> None:
        super().__init__(rows)
        self.profile_memory = profile_memory
        self.with_flops = with_flops
        self.gaps = gaps

    @property
    def self_cpu_time_total(self) -> float:
        """The sum of the rows' self CPU times, in microseconds. Plug-in events overlap the ops, and are left out."""
        return sum(row.self_cpu_time_total for row in self if not row.kind.is_beside_ops)

    def total_average(self) -> Average:
        """Return one row, named "Total", with the sums over all rows."""
        total = Average()
        for row in self:
            total.add(row)
        total.key = "Total"
        return total

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        table = render(self, sort_by, row_limit, layout, self.profile_memory, self.with_flops)
        return table + gap_lines(self.gaps)

    def section(self, sort_by: str | None = None, row_limit: int = -1) -> Section:
        """Return the columns and rows in the form that the report formats take."""
        return Section(
            name="ops",
            title="Ops",
            columns=_COLUMNS,
            rows=[_record(row) for row in sort_rows(self, sort_by)[up_to(row_limit)]],
            sorted_by=sort_by and device_neutral(sort_by),
            facts={"Self CPU time": format_time(self.self_cpu_time_total)},
            own_text=lambda: self.table(sort_by, row_limit) or "No ops were recorded.\n",
            as_in_text=lambda: self._with_torchs_columns(sort_by, row_limit),
        )

    def _with_torchs_columns(self, sort_by: str | None, row_limit: int) -> Section:
        """Return the section for the HTML page, which has the same columns as `table()`."""
        section = Section(name="ops", title="Ops", columns=(), rows=(), when_empty="No ops were recorded.")
        if not self:
            return section
        layout = Layout(max_name_column_width=None, max_shapes_column_width=None)
        columns, totals = columns_of(self, self, layout, self.profile_memory, self.with_flops)
        rows = []
        for row in sort_rows(self, sort_by):
            cells: dict[str, Any] = {"Source Location": "\n".join(row.stack), "tag": _tag_of(row)}
            for column in columns:
                cells[column.title] = text = str(column.cell(row)).strip()
                if column.attribute:
                    cells[column.title] = Figure(getattr(row, column.attribute), text)
            rows.append(cells)
        shown = []
        sorted_titles = []
        for column in columns:
            has_bars = column.title.removeprefix("Self ") in totals
            shown.append(Column(column.title, column.title, has_bars=has_bars, is_text=not column.attribute))
            if column.attribute == device_neutral(sort_by or "") and "%" not in column.title:
                sorted_titles.append(column.title)
        shown.insert(3, Column("Source Location", "Source Location", is_optional=True, is_text=True))
        sorted_by = sorted_titles[0] if sorted_titles else sort_by
        conclusion = " ".join(
            f"Self {name} time total: {format_time(time)}." for name, time in totals.items()
        )
        section = replace(section, columns=shown, rows=rows, sorted_by=sorted_by, conclusion=conclusion)
        return section.limited(row_limit)

    def _repr_html_(self) -> str:
        return notebook_table(self)

    def to_csv(self, path: StrPath | None = None) -> str:
        """Return the rows as CSV text. If `path` is given, also write the text to that file."""
        return _also_written(as_csv(self._records()), path)

    def to_json(self, path: StrPath | None = None) -> str:
        """Return the rows as a JSON array of objects. If `path` is given, also write the text to that file."""
        return _also_written(as_json(self._records()), path)

    def to_pandas(self) -> Any:
        """Return the rows as a pandas DataFrame."""
        return optional("pandas", "pandas").DataFrame(self._records())

    def to_arrow(self) -> Any:
        """Return the rows as a pyarrow Table."""
        return optional("pyarrow", "arrow").Table.from_pylist(self._records())

    def _records(self) -> list[dict[str, Any]]:
        warn_of_gaps(self.gaps)
        return self.section().records()


def warn_of_gaps(gaps: Iterable[str]) -> None:
    """Warn that a profile is partial. Formats such as CSV have no place to say so."""
    for line in gap_lines(gaps).splitlines():
        warn(line)


def _also_written(text: str, path: StrPath | None) -> str:
    if path is not None:
        write_text(path, text)
    return text


def notebook_table(rows: Averages) -> str:
    return f"<pre>{html.escape(rows.table('self_cpu_time_total', 30))}</pre>"


def key_averages(trace: Trace, grouping: Grouping, selected: Array | None = None) -> Averages:
    rows = sum_events(trace, grouping, selected).values()
    info = trace.info
    return Averages(rows, profile_memory=info.profile_memory, with_flops=info.with_flops, gaps=info.gaps)


def default_order(rows: Averages) -> str:
    has_device_time = any(row.self_device_time_total for row in rows)
    return "self_device_time_total" if has_device_time else "self_cpu_time_total"
