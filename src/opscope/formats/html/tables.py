"""A section as the page's script takes it, within a number of bytes."""

import math
from typing import Any

import msgspec
import numpy as np

from opscope.formats.section import Column, Figure, Row, Section

_LONGEST_TEXT = 4000
_ENCODER = msgspec.json.Encoder(enc_hook=np.generic.item)  # The hook turns NumPy's scalars into Python's.


def as_bytes(data: Any) -> bytes:
    """Return the data as JSON. Each `<` is escaped, so that no name can close the page's script element."""
    return _ENCODER.encode(data).replace(b"<", b"\\u003c")


def page_text(text: str) -> str:
    """A label can be of any length, and a file's name need not be valid Unicode."""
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
    """In a tree, a row is as important as any below it."""
    weights = [sum(_number(row[one.key]) or 0 for one in columns if one.has_bars) for row in section.rows]
    if section.is_tree:
        below: dict[int, float] = {}
        for at in reversed(range(len(weights))):
            depth = section.rows[at]["depth"]
            weights[at] = max(weights[at], below.pop(depth + 1, -math.inf))
            below[depth] = max(below.get(depth, -math.inf), weights[at])
    return sorted(range(len(weights)), key=lambda at: 0 if section.sorted_by else -weights[at])


def table_of(section: Section, most_bytes: float) -> dict[str, Any]:
    shown = section.as_in_text() if section.as_in_text else section
    columns = shown.shown_columns()
    kept: dict[int, dict[str, Any]] = {}
    for at in _by_importance(shown, columns):
        cells = _cells(shown.rows[at], columns)
        if (most_bytes := most_bytes - len(as_bytes(cells))) < 0 and kept:
            break
        kept[at] = cells
    return {
        "name": section.name,
        "title": section.title,
        "hint": section.hint,
        "conclusion": page_text(shown.conclusion),
        "whenEmpty": shown.when_empty,
        "isTree": section.is_tree,
        "columns": [
            {
                "title": one.title,
                "hasBars": one.has_bars,
                "isText": one.is_text,
                "isSorted": one.key == shown.sorted_by,
            }
            for one in columns
        ],
        "rows": [kept[at] for at in sorted(kept)],
        "rowCount": len(shown.rows) + shown.rows_left_out,
    }
