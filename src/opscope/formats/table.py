"""Formats rows or events as a text table, with torch.profiler's columns."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from opscope.trace.records import EventKind
from opscope.units import MEMORY_UNITS, MICROSECONDS_IN, format_memory, format_share, format_time

_NUMBER_WIDTH = 12
_FLOP_UNITS = ("FLOPs", "KFLOPs", "MFLOPs", "GFLOPs", "TFLOPs", "PFLOPs")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Layout:
    """The arguments of `table()` after `sort_by` and `row_limit`. A width of None means no limit."""

    max_src_column_width: int | None = 75
    max_name_column_width: int | None = 55
    max_shapes_column_width: int | None = 80
    header: str | None = None
    top_level_events_only: bool = False
    time_unit: str | None = None
    memory_units: Sequence[str] = MEMORY_UNITS
    max_stack_frames: int | None = None

    def __post_init__(self) -> None:
        if self.time_unit is not None and self.time_unit not in MICROSECONDS_IN:
            raise ValueError(f"time_unit must be one of s, ms, us, not {self.time_unit!r}.")


class _Column(NamedTuple):
    title: str
    cell: Callable[[Any], object]
    width: int = _NUMBER_WIDTH
    align: str = ">"
    attribute: str | None = None
    """The numeric attribute of a row that the column shows."""


def one_line(text: str) -> str:
    """Escape control characters, so that a label cannot break a row or control the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def gap_lines(gaps: Iterable[str]) -> str:
    """Return the lines that go under every table of a partial profile."""
    return "".join(f"Partial profile: {one_line(gap)}\n" for gap in gaps)


def note_lines(notes: Iterable[str]) -> str:
    return "".join(f"Note: {one_line(note)}\n" for note in notes)


def device_neutral(attribute: str) -> str:
    """Turn a name such as `self_cuda_time_total` into `self_device_time_total`."""
    return re.sub("cuda|xpu|privateuse1", "device", attribute)


def sort_rows(rows: Sequence[Any], sort_by: str | None) -> Sequence[Any]:
    if sort_by is None or not rows:
        return rows
    return sorted(rows, key=attrgetter(check_sortable(rows[0], sort_by)), reverse=True)


def check_sortable(row: object, sort_by: str) -> str:
    """Return the attribute of `row` that `sort_by` names, or raise AttributeError."""
    attribute = device_neutral(sort_by) if hasattr(row, device_neutral(sort_by)) else sort_by
    if not hasattr(row, attribute):
        raise AttributeError(
            f"You cannot sort by {sort_by!r}. Use count, flops, cpu_time or device_time. You can also use "
            "cpu_time_total, device_time_total, cpu_memory_usage or device_memory_usage, with or without self_ first."
        )
    return attribute


def up_to(row_limit: int | None) -> slice:
    """Return the slice for a row limit. None or a negative limit selects all rows."""
    return slice(None if row_limit is None or row_limit < 0 else row_limit)


def columns_of(
    everything: Sequence[Any], detailed: Sequence[Any], layout: Layout, profile_memory: bool, with_flops: bool
) -> tuple[list[_Column], dict[str, float]]:
    """Return every column except the stack's, and the total times that the percentages refer to."""
    device = (getattr(everything[0], "use_device", None) or "cuda").upper()
    ops = (row for row in everything if not getattr(row, "kind", EventKind.OP).is_beside_ops)
    totals = {"CPU": sum(row.self_cpu_time_total for row in ops)}
    if any(row.self_device_time_total > 0 for row in everything):
        totals[device] = sum(row.self_device_time_total for row in everything if _counts_on_device(row))
    columns = _name_columns(everything, layout) + _time_columns(totals, device, layout.time_unit)
    if profile_memory:
        columns += _memory_columns(everything, device, layout.memory_units)
    columns.append(_Column("# of Calls", attrgetter("count"), attribute="count"))
    if any(row.node_id != -1 for row in everything):
        columns.append(_Column("Node ID", attrgetter("node_id")))
    if any(row.input_shapes for row in everything):
        width = _fit((str(row.input_shapes) for row in everything), layout.max_shapes_column_width)
        columns.append(_Column("Input Shapes", lambda row: str(row.input_shapes)[:width], width))
    if with_flops:
        columns += _flops_column(detailed)
    return columns, totals


def render(
    rows: Sequence[Any],
    sort_by: str | None,
    row_limit: int | None,
    layout: Layout,
    profile_memory: bool,
    with_flops: bool,
    summary: Sequence[Any] | None = None,
) -> str:
    """Return the table. If `summary` is given, the totals and widths come from its summed rows, which is faster."""
    if not rows and not summary:
        return ""
    ordered: Iterable[Any] = sort_rows(rows, sort_by)
    if layout.top_level_events_only:
        ordered = (row for row in ordered if _is_top_level(row))
    shown = list(islice(ordered, up_to(row_limit).stop))
    everything = rows if summary is None else summary
    detailed = rows if summary is None else shown
    columns, totals = columns_of(everything, detailed, layout, profile_memory, with_flops)
    frames = [frame for row in detailed for frame in row.stack or ()]
    source_width = _fit(frames, layout.max_src_column_width)
    if frames:
        columns.append(_Column("Source Location", lambda row: "", source_width, "<"))

    def line(cells: Iterable[object]) -> str:
        pairs = zip(cells, columns, strict=True)
        return "".join(f"{cell!s:{column.align}{column.width}}  " for cell, column in pairs)

    rule = line("-" * column.width for column in columns)
    double_rule = "=" * (len(rule) - 2)
    lines = [] if layout.header is None else [double_rule, layout.header]
    if layout.top_level_events_only:
        lines += [double_rule, "This report only display top-level ops statistics"]  # This is torch's text.
    lines += [rule, line(column.title for column in columns), rule]
    for row in shown:
        cells = [column.cell(row) for column in columns]
        if frames:
            for frame in [*((row.stack or [""])[: layout.max_stack_frames]), ""]:
                lines.append(line([*cells[:-1], _keep_end(one_line(frame), source_width)]))
                cells = [""] * len(columns)
        else:
            lines.append(line(cells))
    lines.append(rule)
    for name, total in totals.items():
        lines.append(f"Self {name} time total: {format_time(total, layout.time_unit)}")
    return "\n".join(lines) + "\n"


def _is_top_level(row: Any) -> bool:
    """Prefer `is_top_level`, because `cpu_parent` may create an object for the parent."""
    return bool(row.is_top_level if hasattr(row, "is_top_level") else row.cpu_parent is None)


def _counts_on_device(row: Any) -> bool:
    """Return whether a row adds to the device total. An op's kernels have their own rows, so most ops do not."""
    if row.device_type.name == "CPU":
        return bool(row.is_legacy)
    return not getattr(row, "is_user_annotation", False)


def _fit(texts: Iterable[str], limit: int | None) -> int:
    width = max(map(len, texts), default=0) + 4
    return width if limit is None else min(width, limit)


def _keep_end(text: str, width: int) -> str:
    return text if len(text) <= width else "..." + text[len(text) - width + 3 :]


def _name_columns(rows: Sequence[Any], layout: Layout) -> list[_Column]:
    limit = layout.max_name_column_width

    def clipped(name: str) -> str:
        name = one_line(name)
        return name if limit is None or len(name) < limit - 3 else name[: limit - 3] + "..."

    width = _fit((one_line(row.key) for row in rows), limit)
    columns = [_Column("Name", lambda row: clipped(row.key), width)]
    if any(getattr(row, "overload_name", None) for row in rows):
        columns.append(_Column("Overload Name", lambda row: clipped(row.overload_name or ""), width))
    return columns


def _time_columns(totals: dict[str, float], device: str, unit: str | None) -> list[_Column]:
    def time(title: str, attribute: str) -> _Column:
        return _Column(title, lambda row: format_time(getattr(row, attribute), unit), attribute=attribute)

    def share(title: str, attribute: str, total: float) -> _Column:
        return _Column(title, lambda row: format_share(getattr(row, attribute), total), attribute=attribute)

    def total_share(row: Any) -> object:
        return 0 if row.is_async else format_share(row.cpu_time_total, totals["CPU"])

    columns = [
        share("Self CPU %", "self_cpu_time_total", totals["CPU"]),
        time("Self CPU", "self_cpu_time_total"),
        _Column("CPU total %", total_share, attribute="cpu_time_total"),
        time("CPU total", "cpu_time_total"),
        time("CPU time avg", "cpu_time"),
    ]
    if device in totals:
        columns += [
            time(f"Self {device}", "self_device_time_total"),
            share(f"Self {device} %", "self_device_time_total", totals[device]),
            time(f"{device} total", "device_time_total"),
            time(f"{device} time avg", "device_time"),
        ]
    return columns


def _memory_columns(rows: Sequence[Any], device: str, units: Sequence[str]) -> list[_Column]:
    def memory(title: str, attribute: str) -> _Column:
        return _Column(title, lambda row: format_memory(getattr(row, attribute), units), attribute=attribute)

    columns = [memory("CPU Mem", "cpu_memory_usage"), memory("Self CPU Mem", "self_cpu_memory_usage")]
    if any(row.self_device_memory_usage > 0 for row in rows):
        columns.append(memory(f"{device} Mem", "device_memory_usage"))
        columns.append(memory(f"Self {device} Mem", "self_device_memory_usage"))
    return columns


def _flops_column(rows: Sequence[Any]) -> list[_Column]:
    def cell(row: Any) -> str:
        return f"{row.flops * 10.0 ** (-3 * power):8.3f}" if row.flops else "--"

    smallest = min((row.flops for row in rows if row.flops), default=0)
    if smallest <= 0:
        return []
    power = max(0, min(int(math.log10(smallest) / 3), len(_FLOP_UNITS) - 1))
    return [_Column(f"Total {_FLOP_UNITS[power]}", cell, attribute="flops")]
