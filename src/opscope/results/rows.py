"""Rows that are plain records, with the section that they make."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from opscope.formats.renderers import as_text
from opscope.formats.section import Section
from opscope.formats.table import gap_lines
from opscope.pickling import public

Record = TypeVar("Record")


@public
class Rows(list[Record]):
    def __init__(self, records: Iterable[Record], layout: Section, gaps: tuple[str, ...] = ()) -> None:
        """`layout` is the section without its rows."""
        super().__init__(records)
        self._layout, self.gaps = layout, gaps

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (list(self), self._layout, self.gaps)

    def section(self) -> Section:
        return replace(self._layout, rows=[vars(record) for record in self])

    def table(self, row_limit: int = -1) -> str:
        return as_text(self.section().limited(row_limit)) + gap_lines(self.gaps)

    __str__ = table
