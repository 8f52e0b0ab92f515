"""Turns a section into the data of a table on the page, within a number of bytes."""

import math
from typing import Any

import msgspec
import numpy as np

from opscope.formats.section import Column, Figure, Row, Section
from opscope.trace.numbering import Numbering

_LONGEST_TEXT = 4000
_ENCODER = msgspec.json.Encoder(enc_hook=np.generic.item)  # The hook turns NumPy's scalars into Python's.


def as_bytes(data: Any) -> bytes:
    """Return the data as JSON. Each `<` is escaped, so that no name can close the page's script element."""
    return _ENCODER.encode(data).replace(b"<", b"\\u003c")


def page_text(text: str) -> str:
    """Shorten a very long text, and replace any lone surrogate, which JSON in UTF-8 cannot hold."""
    if len(text) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        text = f"{text[:half]} [{len(text) - 2 * half:,} characters are left out] {text[-half:]}"
    return text.encode(errors="replace").decode()


def _number(value: object) -> float | None:
    value = value.number if isinstance(value, Figure) else value
    return round(float(value), 6) if isinstance(value, int | float) else None


def _cells(row: Row, columns: list[Column]) -> dict[str, Any]:
    return {
        "texts": [page_text(column.show(row[column.key])) for column in columns],
        "numbers": [_number(row[column.key]) for column in columns],
        **{name: row[name] for name in ("depth", "tag") if row.get(name)},
    }


def _by_importance(section: Section, columns: list[Column]) -> list[int]:
    """Return the rows' indices, the most important first. A row is as important as any row below it in a tree."""
    keys = [column.key for column in columns if column.has_bars]
    if section.sorted_by:
        return list(range(len(section.rows)))
    weights = [sum(_number(row[key]) or 0 for key in keys) for row in section.rows]
    if section.is_tree:
        below: dict[int, float] = {}
        for index in reversed(range(len(weights))):
            depth = section.rows[index]["depth"]
            weights[index] = max(weights[index], below.pop(depth + 1, -math.inf))
            below[depth] = max(below.get(depth, -math.inf), weights[index])
    return sorted(range(len(weights)), key=lambda index: -weights[index])


def table_of(section: Section, most_bytes: float) -> dict[str, Any]:
    shown = section.as_in_text() if section.as_in_text else section
    columns = shown.shown_columns()
    scales = Numbering[object]()  # Columns with the same unit share a scale.
    kept: dict[int, dict[str, Any]] = {}
    for index in _by_importance(shown, columns):
        cells = _cells(shown.rows[index], columns)
        if (most_bytes := most_bytes - len(as_bytes(cells))) < 0 and kept:
            break
        kept[index] = cells
    return {
        "name": section.name,
        "title": section.title,
        "hint": section.hint,
        "conclusion": page_text(shown.conclusion),
        "whenEmpty": shown.when_empty,
        "isTree": section.is_tree,
        "columns": [
            {
                "title": column.title,
                "scale": scales[column.show] if column.has_bars else None,
                "isText": column.is_text,
                "isSorted": column.key == shown.sorted_by,
            }
            for column in columns
        ],
        "rows": [kept[index] for index in sorted(kept)],
        "rowCount": len(shown.rows) + shown.rows_left_out,
    }
