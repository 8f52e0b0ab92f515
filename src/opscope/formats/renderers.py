"""Sections as text, CSV and JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from opscope.formats.section import Section, records_of
from opscope.formats.table import one_line

_NO_WHITE_SPACE = re.compile(r"[^\t\r\n]+")
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|~&$@#]")
_WIDEST_TEXT = 80
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _aligned(titles: list[str], rows: Iterable[Iterable[str]], texts: Container[int] = ()) -> str:
    """The first column and those of `texts` are aligned left, the others right."""
    lines = [titles, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def padded(at: int, cell: str) -> str:
        return cell.ljust(widths[at]) if at == 0 or at in texts else cell.rjust(widths[at])

    return "".join("  ".join(starmap(padded, enumerate(line))).rstrip() + "\n" for line in lines)


def _shortened(cell: str) -> str:
    """In the middle, since the long names of kernels differ at both ends."""
    return (
        cell
        if len(cell) <= _WIDEST_TEXT
        else f"{cell[: _WIDEST_TEXT // 2]}...{cell[3 - _WIDEST_TEXT // 2 :]}"
    )


def plain_table(columns: Mapping[str, Callable[[Any], object]], rows: Iterable[Any]) -> str:
    """A title and a cell function per column."""
    return _aligned(list(columns), ([str(cell(row)) for cell in columns.values()] for row in rows))


def as_text(section: Section) -> str:
    if section.own_text is not None:
        return section.own_text()
    if not section.rows and section.when_empty:
        return f"{section.when_empty}\n"
    columns, lines = section.shown_columns(), []
    texts = {at for at, column in enumerate(columns) if column.is_text}
    for row in section.rows:
        cells = [column.show(row[column.key]) for column in columns]
        cells = [_shortened(cell) if at in texts else cell for at, cell in enumerate(cells)]
        if section.is_tree:
            cells[0] = "  " * row["depth"] + cells[0]
        lines.append(cells)
    table = _aligned([str(column.title) for column in columns], lines, texts)
    if section.rows_left_out:
        table += f"{section.rows_left_out:,} more rows are left out; a limit of -1 shows all.\n"
    return table + "".join(f"{one_line(line)}\n" for line in section.conclusion.splitlines())


def _all_as_text(sections: Sequence[Section]) -> str:
    has_several_sources = len({section.source for section in sections} - {None}) > 1
    texts = []
    for section in sections:
        heading = f"{one_line(str(section.source))}\n" if has_several_sources and section.source else ""
        texts.append(heading + as_text(section))
    return "\n".join(dict.fromkeys(texts))


def markdown_text(text: str) -> str:
    return _MARKDOWN_SIGNS.sub(r"\\\g<0>", one_line(text))


def as_markdown(section: Section) -> str:
    columns = section.shown_columns()
    lines = [
        [str(column.title) for column in columns],
        ["---" if at == 0 or column.is_text else "---:" for at, column in enumerate(columns)],
        *([markdown_text(column.show(row[column.key])) for column in columns] for row in section.rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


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
