"""The ways in which a report takes in traces. They come one at a time, and none is kept."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from opscope.analysis.ops.averages import Grouping
from opscope.formats.section import Section
from opscope.results.averages import SummedRows, default_order, key_averages
from opscope.results.ranks import Ranks
from opscope.trace.trace import Trace


class Gatherer(Protocol):
    def add(self, trace: Trace, source: Path | None) -> None: ...

    def sections(self, sort_by: str | None, row_limit: int) -> list[Section]:
        """The order is that of op rows. Other reports have an order of their own."""


class EachProfile:
    """A section for each trace."""

    def __init__(self, section_of: Callable[[Trace], Section], takes_limit: bool = False) -> None:
        self._section_of, self.takes_limit = section_of, takes_limit
        self._sections: list[Section] = []

    def add(self, trace: Trace, source: Path | None) -> None:
        self._sections.append(replace(self._section_of(trace), source=source))

    def sections(self, sort_by: str | None, row_limit: int) -> list[Section]:
        return [one.limited(row_limit) if self.takes_limit else one for one in self._sections]


class SummedOps:
    """One section of op rows, summed over the traces."""

    takes_limit = True

    def __init__(self, grouping: Grouping, name: str = "ops", title: str = "Ops") -> None:
        self._grouping, self._name, self._title = grouping, name, title
        self._sums = SummedRows()
        self._added = 0

    def add(self, trace: Trace, source: Path | None) -> None:
        self._sums.add(key_averages(trace, self._grouping))
        self._added += 1

    def sections(self, sort_by: str | None, row_limit: int) -> list[Section]:
        rows = self._sums.rows()
        section = replace(
            rows.section(sort_by or default_order(rows), row_limit), name=self._name, title=self._title
        )
        return [replace(section, hint=f"Summed over {self._added} profiles.") if self._added > 1 else section]


class AcrossRanks:
    """One section with a row for each trace that has a rank."""

    def __init__(self) -> None:
        self._ranks = Ranks()

    def add(self, trace: Trace, source: Path | None) -> None:
        if trace.info.rank is not None:
            self._ranks.add(trace)

    def sections(self, sort_by: str | None, row_limit: int) -> list[Section]:
        return [self._ranks.section()] if self._ranks else []
