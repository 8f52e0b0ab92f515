"""The title, columns and rows of a report, independent of the output format."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

Row = Mapping[str, Any]


class Figure(NamedTuple):
    """A number together with the text that shows it."""

    number: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Column:
    """One column of a `Section`."""

    key: str
    """The key of the value in each row. CSV and JSON use it as the column's name."""
    title: str | None = None
    """The heading in text and HTML. These formats leave out a column that has no title."""
    show: Callable[[Any], str] = str
    """The function that formats a value for text and HTML. CSV and JSON get the raw value."""
    is_optional: bool = False
    """Whether text and HTML leave the column out when all its values are zero or empty."""
    is_exported: bool = True
    """Whether CSV and JSON include the column."""
    has_bars: bool = False
    """Whether HTML draws a bar for each value."""
    is_text: bool = False
    """Whether the values are text, and so are aligned left. The first column is always aligned left."""


@dataclass(frozen=True, kw_only=True)
class Section:
    """One table of a report. The same section can be rendered as text, CSV, JSON or HTML."""

    name: str
    """A short identifier, such as "op"."""
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    """The rows. Each maps the key of every column to a value."""
    is_tree: bool = False
    """Whether the rows form a tree. If so, each row has a `depth` key and comes after its parent."""
    sorted_by: str | None = None
    """The key of the column by which the rows are sorted, largest first."""
    conclusion: str = ""
    """The text under the table."""
    hint: str = ""
    """Advice on how to read the table. Only HTML shows it."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Named figures for the top of the HTML report."""
    source: Path | None = None
    """The file that the section describes, or None if it covers all files."""
    own_text: Callable[[], str] | None = None
    """A function that replaces the usual text rendering, for a table that must look like torch's."""
    as_in_text: Callable[[], "Section"] | None = None
    """A function that returns this section with the columns of `own_text`, for HTML."""
    when_empty: str = ""
    """The text to show if there are no rows. It should say why, and how to get some."""
    rows_left_out: int = 0
    """The number of rows that a row limit removed."""

    def limited(self, row_limit: int) -> "Section":
        """Return the section with at most `row_limit` rows. A negative limit keeps all rows."""
        if not 0 <= row_limit < len(self.rows):
            return self
        left_out = self.rows_left_out + len(self.rows) - row_limit
        # A limit of 0 leaves no rows, but not for the reason that `when_empty` gives.
        return replace(self, rows=self.rows[:row_limit], rows_left_out=left_out, when_empty="")

    def shown_columns(self) -> list[Column]:
        """Return the columns that text and HTML show."""
        titled = (column for column in self.columns if column.title is not None)
        return [
            column for column in titled if not column.is_optional or any(row[column.key] for row in self.rows)
        ]

    def records(self) -> list[dict[str, Any]]:
        """Return the rows as CSV and JSON have them. A section with a `source` adds the key "file"."""
        keys = [column.key for column in self.columns if column.is_exported]
        origin = {} if self.source is None else {"file": self.source.name}
        return [origin | {key: row[key] for key in keys} for row in self.rows]


def records_of(sections: Iterable[Section]) -> list[dict[str, Any]]:
    return [record for section in sections for record in section.records()]
