"""A list of records that prints as a table."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from opscope.formats.renderers import as_text
from opscope.formats.section import Section
from opscope.formats.table import gap_lines
from opscope.pickling import public
from opscope.results.notebook import Displayed

Record = TypeVar("Record")


@public
class Rows(Displayed, list[Record]):
    """A list of records, such as `Step` or `Device`, that prints as a table. `gaps` says what the profile lacks."""

    def __init__(self, records: Iterable[Record], layout: Section, gaps: tuple[str, ...] = ()) -> None:
        super().__init__(records)
        self._layout = layout  # the section without its rows
        self.gaps = gaps

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (list(self), self._layout, self.gaps)

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        return Rows(chosen, self._layout, self.gaps) if isinstance(index, slice) else chosen

    def section(self) -> Section:
        """Return the columns and rows in the form that the report formats take."""
        return replace(self._layout, rows=[vars(record) for record in self])

    def table(self, row_limit: int = -1) -> str:
        """Return the rows as a text table. A negative `row_limit` shows all rows."""
        return as_text(self.section().limited(row_limit)) + gap_lines(self.gaps)

    __str__ = table
