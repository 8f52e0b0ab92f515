"""A report's title, columns and rows, which every format renders."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

Row = Mapping[str, Any]


class Figure(NamedTuple):
    """A cell whose text is settled already."""

    number: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Column:
    key: str
    """Its name in each row, and in CSV and JSON."""
    title: str | None = None
    """For text and the page. They leave out a column that has none."""
    show: Callable[[Any], str] = str
    is_optional: bool = False
    """Text and the page leave it out while it is empty in every row."""
    is_exported: bool = True
    """Whether CSV and JSON have it."""
    has_bars: bool = False
    is_text: bool = False
    """It is aligned left, as the first column always is."""


@dataclass(frozen=True, kw_only=True)
class Section:
    name: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    is_tree: bool = False
    """Then each row has a `depth`, and follows its parent."""
    sorted_by: str | None = None
    """The key by which the rows descend."""
    conclusion: str = ""
    hint: str = ""
    """How to read it, for the page."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Figures for the head of the page."""
    source: Path | None = None
    """The file that it describes, unless it covers all that were read."""
    own_text: Callable[[], str] | None = None
    """For a table whose layout as text is torch's to decide."""
    as_in_text: Callable[[], "Section"] | None = None
    """For the page: the same with the columns of `own_text`."""
    when_empty: str = ""
    """Why it has no rows, and what would give it some."""
    rows_left_out: int = 0

    def limited(self, row_limit: int) -> "Section":
        """A negative limit is none."""
        if not 0 <= row_limit < len(self.rows):
            return self
        return replace(
            self, rows=self.rows[:row_limit], rows_left_out=self.rows_left_out + len(self.rows) - row_limit
        )

    def shown_columns(self) -> list[Column]:
        titled = (column for column in self.columns if column.title is not None)
        return [
            column for column in titled if not column.is_optional or any(row[column.key] for row in self.rows)
        ]

    def records(self) -> list[dict[str, Any]]:
        keys = [column.key for column in self.columns if column.is_exported]
        origin = {} if self.source is None else {"file": self.source.name}
        return [origin | {key: row[key] for key in keys} for row in self.rows]


def records_of(sections: Iterable[Section]) -> list[dict[str, Any]]:
    return [record for section in sections for record in section.records()]
