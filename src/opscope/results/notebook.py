"""How results display in IPython and in notebooks."""

import html
from collections.abc import Iterable
from typing import Any

from opscope.formats.section import Section
from opscope.formats.table import gap_lines, one_line

MOST_ROWS = 100


def paragraphs(text: str) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in text.splitlines() if line)


def table(section: Section) -> str:
    """Return a plain table, which the notebook's own style formats."""
    section = (section.as_in_text() if section.as_in_text else section).limited(MOST_ROWS)
    if not section.rows:
        return paragraphs(section.when_empty)
    columns = section.shown_columns()

    def line(tag: str, texts: Iterable[str], depth: int = 0) -> str:
        cells = []
        for position, (column, text) in enumerate(zip(columns, texts, strict=True)):
            style = f"text-align:{'left' if column.is_text or not position else 'right'}"
            style += f";padding-left:{depth}em" if depth and not position else ""
            # A notebook would take the text between two dollar signs for mathematics.
            escaped = html.escape(one_line(text)).replace("$", "<span>$</span>")
            cells.append(f'<{tag} style="{style}">{escaped}</{tag}>')
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", (str(column.title) for column in columns))
    body = "".join(
        line(
            "td", (column.show(row[column.key]) for column in columns), row["depth"] if section.is_tree else 0
        )
        for row in section.rows
    )
    more = f"{section.rows_left_out:,} more rows are left out.\n" if section.rows_left_out else ""
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{paragraphs(more + section.conclusion)}"


class Displayed:
    """Makes IPython show a result as `print` does, and a notebook show its table."""

    gaps: tuple[str, ...]

    def section(self) -> Section:
        raise NotImplementedError

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return table(self.section()) + paragraphs(gap_lines(self.gaps))


class Text(str):
    """A report, which IPython shows as it is, and not in quotes."""

    __slots__ = ()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)
