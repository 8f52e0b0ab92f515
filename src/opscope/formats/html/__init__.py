"""Sections and charts as one offline HTML file."""

import html
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from opscope import old_paths
from opscope.files import StrPath, replacing
from opscope.formats.section import Section

_MAX_ROWS, _MAX_NAME = 1500, 120


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_NAME else text[: _MAX_NAME - 1] + "…"


def _table(section: Section) -> dict[str, Any]:
    columns, rows = section.shown_columns(), []
    for row in section.rows[:_MAX_ROWS]:
        values = [row[column.key] for column in columns]
        texts = [shortened(column.show(value)) for column, value in zip(columns, values, strict=True)]
        numbers = [None if isinstance(value, str) else round(value, 3) for value in values]
        rows.append({"texts": texts, "numbers": numbers, "depth": row["depth"] if section.is_tree else 0})
    return {
        "name": section.name,
        "title": section.title,
        "hint": section.hint,
        "conclusion": section.conclusion,
        "isTree": section.is_tree,
        "columns": [
            {"title": column.title, "hasBars": column.has_bars, "isSorted": column.key == section.sorted_by}
            for column in columns
        ],
        "rows": rows,
        "rowCount": len(section.rows),
    }


def write_page(
    path: StrPath,
    title: str,
    facts: Mapping[str, str],
    sections: Sequence[Section],
    charts: Mapping[str, Any],
) -> None:
    """`charts` holds the data of those that report.js draws."""
    all_facts = dict(facts)
    for section in sections:
        all_facts |= section.facts
    data = {"facts": all_facts, "tables": [_table(section) for section in sections if section.rows], **charts}
    assets = files(__package__)
    parts = {
        "title": html.escape(title),
        "style": (assets / "report.css").read_text("utf-8"),
        "script": (assets / "report.js").read_text("utf-8"),
        # No name can close the script element that the data sits in.
        "data": json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c"),
    }
    with replacing(path) as file:
        file.write((assets / "report.html").read_text("utf-8").format(**parts).encode(errors="replace"))


if not TYPE_CHECKING:
    __getattr__ = old_paths.moved_names(__name__)
