"""Renders sections as text, Markdown, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opscope.formats.section import Column, Section, records_of
from opscope.formats.table import one_line

_BETWEEN_TABS_AND_LINE_ENDS = re.compile(r"[^\t\r\n]+")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$@#]")
_WIDEST_TEXT = 80
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _shortened(cell: str) -> str:
    """Cut the middle out of a long text, because the long names of kernels differ at both ends."""
    half = _WIDEST_TEXT // 2
    return cell if len(cell) <= _WIDEST_TEXT else f"{cell[:half]}...{cell[len('...') - half :]}"


def _padded_cells(section: Section, column: Column, is_first: bool) -> list[str]:
    """Return the title, a rule and the cells of a column, all with the same width."""
    cells = [column.show(row[column.key]) for row in section.rows]
    if column.is_text:
        cells = list(map(_shortened, cells))
    if is_first and section.is_tree:
        cells = ["  " * row["depth"] + cell for row, cell in zip(section.rows, cells, strict=True)]
    cells = [str(column.title), *map(one_line, cells)]
    width = max(map(len, cells))
    cells.insert(1, "-" * width)
    pad = str.ljust if is_first or column.is_text else str.rjust
    return [pad(cell, width) for cell in cells]


def as_text(section: Section) -> str:
    if section.own_text is not None:
        return section.own_text()
    if not section.rows and section.when_empty:
        return f"{section.when_empty}\n"
    shown = section.shown_columns()
    columns = [_padded_cells(section, column, index == 0) for index, column in enumerate(shown)]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if section.rows_left_out:
        count = "1 more row is" if section.rows_left_out == 1 else f"{section.rows_left_out:,} more rows are"
        lines.append(f"{count} left out. To see all rows, set the row limit to -1.")
    lines += map(one_line, section.conclusion.splitlines())
    return "".join(f"{line}\n" for line in lines)


def _all_as_text(sections: Sequence[Section]) -> str:
    has_several_sources = len({section.source for section in sections} - {None}) > 1
    texts = []
    for section in sections:
        heading = f"{one_line(str(section.source))}\n" if has_several_sources and section.source else ""
        texts.append(heading + as_text(section))
    return "\n".join(dict.fromkeys(texts))


def markdown_text(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text))


def as_markdown(section: Section) -> str:
    columns = section.shown_columns()
    lines = [
        [str(column.title) for column in columns],
        ["---" if index == 0 or column.is_text else "---:" for index, column in enumerate(columns)],
        *([markdown_text(column.show(row[column.key])) for column in columns] for row in section.rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_json(records: list[dict[str, Any]]) -> str:
    return json.dumps(records, indent=1) + "\n"


def _csv_text(text: str) -> str:
    """Escape control codes, and put an apostrophe before text that a spreadsheet would run as a formula."""
    plain = _BETWEEN_TABS_AND_LINE_ENDS.sub(lambda part: one_line(part[0]), text)
    return f"'{plain}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else plain


def as_csv(records: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows(records[:1])
    for record in records:
        writer.writerow(_csv_text(cell) if isinstance(cell, str) else cell for cell in record.values())
    return text.getvalue()


@dataclass(frozen=True)
class Renderer:
    render: Callable[[Sequence[Section]], str]
    is_for_people: bool = False
    """Whether people read the format. If so, it gets fewer rows by default, and also the related sections."""


RENDERERS = {
    "text": Renderer(_all_as_text, is_for_people=True),
    "csv": Renderer(lambda sections: as_csv(records_of(sections))),
    "json": Renderer(lambda sections: as_json(records_of(sections))),
}
