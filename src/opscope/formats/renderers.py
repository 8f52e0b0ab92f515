"""Sections as text, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opscope.formats.section import Section, records_of
from opscope.formats.table import one_line

_NO_WHITE_SPACE = re.compile(r"[^\t\r\n]+")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _aligned(titles: list[str], rows: Iterable[Iterable[str]]) -> str:
    """The first column is aligned left, the others right."""
    lines = [titles, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip() + "\n"
        for line in lines
    )


def plain_table(columns: Mapping[str, Callable[[Any], object]], rows: Iterable[Any]) -> str:
    """A title and a cell function per column."""
    return _aligned(list(columns), ([str(cell(row)) for cell in columns.values()] for row in rows))


def as_text(section: Section) -> str:
    if section.own_text is not None:
        return section.own_text()
    columns, lines = section.shown_columns(), []
    for row in section.rows:
        cells = [column.show(row[column.key]) for column in columns]
        if section.is_tree:
            cells[0] = "  " * row["depth"] + cells[0]
        lines.append(cells)
    table = _aligned([str(column.title) for column in columns], lines)
    return table + "".join(f"{one_line(line)}\n" for line in section.conclusion.splitlines())


def _all_as_text(sections: Sequence[Section]) -> str:
    has_several_sources = len({section.source for section in sections} - {None}) > 1
    texts = []
    for section in sections:
        heading = f"{one_line(str(section.source))}\n" if has_several_sources and section.source else ""
        texts.append(heading + as_text(section))
    return "\n".join(texts)


def as_json(records: list[dict[str, Any]]) -> str:
    return json.dumps(records, indent=1) + "\n"


def _csv_text(text: str) -> str:
    plain = _NO_WHITE_SPACE.sub(lambda part: one_line(part[0]), text)
    return f"'{plain}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else plain


def as_csv(records: list[dict[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, and control codes are spelled out."""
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
    """Then it is given fewer rows by default, and related sections beside the one asked for."""


RENDERERS = {
    "text": Renderer(_all_as_text, is_for_people=True),
    "csv": Renderer(lambda sections: as_csv(records_of(sections))),
    "json": Renderer(lambda sections: as_json(records_of(sections))),
}
