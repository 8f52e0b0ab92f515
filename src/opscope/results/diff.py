"""What `opscope diff` prints."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from statistics import median

from opscope.analysis.diff.gate import Comparison, Difference
from opscope.analysis.diff.step_samples import CALLS, PEAK, TOTAL
from opscope.formats.renderers import as_markdown, as_text, markdown_text
from opscope.formats.section import Column, Section
from opscope.formats.table import gap_lines, note_lines
from opscope.units import format_memory, format_time

_NOTICEABLE_DRIFT = 0.02
_LARGE_DRIFT = 0.1
_COLUMNS = (
    Column("name", "Name", is_text=True),
    Column("measure", "Measure"),
    Column("before", "Before"),
    Column("after", "After"),
    Column("change", "Change"),
)


def _cells(change: Difference) -> dict[str, str]:
    """Return a row's cells as text, because its unit depends on its measure."""

    def amount(value: float) -> str:
        if change.measure == CALLS:
            return f"{value:,.10g}"
        return format_memory(int(value)) if "memory" in change.measure else format_time(value)

    return {
        "name": change.name,
        "measure": change.measure,
        "before": amount(change.before),
        "after": amount(change.after),
        "change": f"{change.percent:+.1f}%" if change.before else "new",
    }


def _section(changes: Iterable[Difference]) -> Section:
    return Section(name="changes", title="Changes", columns=_COLUMNS, rows=list(map(_cells, changes)))


@dataclass
class Verdict:
    comparison: Comparison
    threshold: float | None
    min_share: float
    gaps: Sequence[str]
    notes: Sequence[str]

    def __post_init__(self) -> None:
        self.differences = self.comparison.differences(self.threshold, self.min_share)
        self.regressions = [row for row in self.differences if row.is_regression]

    def _method(self) -> str:
        comparison = self.comparison
        *before, after = (f"{count:,}" for count in comparison.steps)
        if comparison.is_per_step:
            text = f"Times are the 10th percentile over {', '.join(before)} old and {after} new steps."
            text += f" A step is {comparison.definition}."
        else:
            text = "The profiles have no comparable steps, so the figures are totals, which are noisier."
        if abs((slowdown := median(comparison.slowdowns)) - 1) >= _NOTICEABLE_DRIFT:
            change = f"{abs(slowdown - 1):.0%} {'slower' if slowdown > 1 else 'faster'}"
            text += f" Judging by small ops, the machine was {change}. The threshold allows for this."
        if min(comparison.slowdowns) <= 1 - _LARGE_DRIFT:
            text += " A baseline ran on a much slower machine, which can hide a regression. Record it again."
        text += " The column Before shows the largest figure among the baselines." if len(before) > 1 else ""
        for measure in comparison.uncompared:
            text += f" The measure {measure} is not compared, because only one side has it."
        return text

    def _shown(self, limit: int) -> Section:
        grown = (row for row in self.differences if row.name == TOTAL or row.measure == PEAK or row.share > 0)
        rows: list[Difference] = []
        for _, differences in groupby(grown, lambda row: row.measure):
            rows += islice(differences, None if limit < 0 else limit + 1)  # The extra row is the total.
        return _section(rows)

    def _for_people(self, limit: int, is_markdown: bool) -> str:
        tabulate = as_markdown if is_markdown else as_text
        remarks = f"{self._method()}\n{gap_lines(self.gaps)}{note_lines(self.notes)}"
        if is_markdown:
            remarks = "".join(f"\n{markdown_text(line)}\n" for line in remarks.splitlines())
        text = tabulate(self._shown(limit)) + remarks
        if self.threshold is None:
            return text
        text += f"\nOver the threshold of {self.threshold:g}%:"
        if self.regressions:
            return text + ("\n\n" if is_markdown else "\n") + tabulate(_section(self.regressions))
        text += " nothing."
        if any((row.percent or 0) > self.threshold for row in self.differences):
            text += " The rows that grew by more are a small share of their total, or within the noise."
        if self.gaps:
            text += " However, at least one profile is partial."
        return f"{text}\n"

    def render(self, form: str, limit: int) -> str:
        if form != "json":
            return self._for_people(limit, form == "markdown")
        document = {
            "threshold": self.threshold,
            "regressions": [asdict(row) for row in self.regressions],
            "changes": [asdict(row) for row in self.differences],
            "per_step": self.comparison.is_per_step,
            "steps": self.comparison.steps,
            "method": self._method(),
            "partial": self.gaps,
            "notes": self.notes,
        }
        return json.dumps(document, indent=1) + "\n"
