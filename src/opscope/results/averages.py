"""The rows of `key_averages()`, and the section that they make."""

import html
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from opscope.analysis.ops.averages import SUMMED, Average, Grouping, sum_events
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


def _as_number(row: Average, name: str) -> float:
    """A time is a float even where it is 0, so that a column has one type."""
    value: float = getattr(row, name)
    return float(value) if "time" in name else value


def row_records(rows: Iterable[Average]) -> list[dict[str, Any]]:
    return [
        {
            "key": row.key,
            **{name: _as_number(row, name) for name in SUMMED},
            "device_type": row.device_type.name,
            "input_shapes": str(row.input_shapes),
            "stack": ";".join(row.stack),
        }
        for row in rows
    ]


def _tag_of(row: Average) -> str:
    """What the page puts beside a name that is no op's."""
    if row.kind is EventKind.DEVICE:
        return "label on the device" if row.is_user_annotation else "on the device"
    return "label" if row.kind is EventKind.LABEL else ""


@public
class Averages(list[Average], Tabular):
    """The rows of `key_averages()`."""

    gaps: tuple[str, ...] = ()
    """What their profile lacks."""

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
        return sum(row.self_cpu_time_total for row in self if not row.kind.is_beside_ops)

    def total_average(self) -> Average:
        total = Average()
        for row in self:
            total.add(row)
        total.key = "Total"
        return total

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        return render(self, sort_by, row_limit, layout, self.profile_memory, self.with_flops) + gap_lines(
            self.gaps
        )

    def section(self, sort_by: str | None = None, row_limit: int = -1) -> Section:
        return Section(
            name="ops",
            title="Ops",
            columns=_COLUMNS,
            rows=row_records(sort_rows(self, sort_by)[up_to(row_limit)]),
            sorted_by=sort_by and device_neutral(sort_by),
            facts={"Self CPU time": format_time(self.self_cpu_time_total)},
            own_text=lambda: self.table(sort_by, row_limit) or "No ops were recorded.\n",
            as_in_text=lambda: self._with_torchs_columns(sort_by, row_limit),
        )

    def _with_torchs_columns(self, sort_by: str | None, row_limit: int) -> Section:
        section = Section(name="ops", title="Ops", columns=(), rows=(), when_empty="No ops were recorded.")
        if not self:
            return section
        layout = Layout(max_name_column_width=None, max_shapes_column_width=None)
        columns, totals = columns_of(self, self, layout, self.profile_memory, self.with_flops)
        rows = []
        for row in sort_rows(self, sort_by):
            cells: dict[str, Any] = {"Source Location": "\n".join(row.stack), "tag": _tag_of(row)}
            for column in columns:
                text = str(column.cell(row)).strip()
                cells[column.title] = (
                    Figure(getattr(row, column.attribute), text) if column.attribute else text
                )
            rows.append(cells)
        shown = [
            Column(
                one.title,
                one.title,
                has_bars=one.title.removeprefix("Self ") in totals,
                is_text=not one.attribute,
            )
            for one in columns
        ]
        stack = Column("Source Location", "Source Location", is_optional=True, is_text=True)
        order = [
            one.title
            for one in columns
            if one.attribute == device_neutral(sort_by or "") and "%" not in one.title
        ]
        return replace(
            section,
            columns=[*shown[:3], stack, *shown[3:]],
            rows=rows,
            sorted_by=order[0] if order else sort_by,
            conclusion=" ".join(
                f"Self {name} time total: {format_time(time)}." for name, time in totals.items()
            ),
        ).limited(row_limit)

    def __str__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return notebook_table(self)

    def to_csv(self, path: StrPath | None = None) -> str:
        """The rows as CSV, which is also written to `path` if one is given."""
        return _also_written(as_csv(self._records()), path)

    def to_json(self, path: StrPath | None = None) -> str:
        return _also_written(as_json(self._records()), path)

    def to_pandas(self) -> Any:
        return optional("pandas", "pandas").DataFrame(self._records())

    def to_arrow(self) -> Any:
        return optional("pyarrow", "arrow").Table.from_pylist(self._records())

    def _records(self) -> list[dict[str, Any]]:
        warn_of_gaps(self.gaps)
        return self.section().records()


def warn_of_gaps(gaps: Iterable[str]) -> None:
    """For results that programs read, which have no place for a remark."""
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


class SummedRows:
    """The rows of several profiles, added up, with no hold on their traces."""

    def __init__(self) -> None:
        self._rows: dict[Hashable, Average] = {}
        self._options: dict[str, Any] = {"profile_memory": False, "with_flops": False}

    def add(self, rows: Averages) -> None:
        self._options = {name: value or getattr(rows, name) for name, value in self._options.items()}
        for row in rows:
            key = (row.key, row.kind, row.device_type.name, row.is_legacy, str(row.input_shapes), *row.stack)
            self._rows.setdefault(key, Average()).add(row)

    def rows(self) -> Averages:
        return Averages(self._rows.values(), **self._options)
