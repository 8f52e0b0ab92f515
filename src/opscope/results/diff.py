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

_NOTICEABLE, _MUCH = 0.02, 0.1
_COLUMNS = (
    Column("name", "Name", is_text=True),
    Column("measure", "Measure"),
    Column("before", "Before"),
    Column("after", "After"),
    Column("change", "Change"),
)


def _cells(change: Difference) -> dict[str, str]:
    """As text, since a row's unit depends on its measure."""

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


def section(found: Iterable[Difference]) -> Section:
    return Section(name="changes", title="Changes", columns=_COLUMNS, rows=[_cells(one) for one in found])


@dataclass
class Verdict:
    comparison: Comparison
    threshold: float | None
    min_share: float
    gaps: Sequence[str]
    notes: Sequence[str]

    def __post_init__(self) -> None:
        self.differences = self.comparison.differences(self.threshold, self.min_share)
        self.regressions = [one for one in self.differences if one.is_regression]

    def _method(self) -> str:
        comparison = self.comparison
        *before, after = (f"{count:,}" for count in comparison.steps)
        if comparison.is_per_step:
            text = f"Times are the 10th percentile of {', '.join(before)} and {after} steps."
            text += f" A step is {comparison.sign}."
        else:
            text = "Figures are totals, which noise can sway: the profiles have no steps of one kind."
        if abs((slowdown := median(comparison.slowdowns)) - 1) >= _NOTICEABLE:
            text += f" By its small ops the machine took {slowdown - 1:+.0%} time, which the threshold allows for."
        if min(comparison.slowdowns) <= 1 - _MUCH:
            text += " A baseline ran on a much slower machine, which can hide a regression: record it again."
        text += " Before is the largest among the baselines." if len(before) > 1 else ""
        return text + "".join(f" {one} is not compared: one side lacks it." for one in comparison.uncompared)

    def _shown(self, limit: int) -> Section:
        grown = (one for one in self.differences if one.name == TOTAL or one.measure == PEAK or one.share > 0)
        rows: list[Difference] = []
        for _, differences in groupby(grown, lambda one: one.measure):
            rows += islice(differences, None if limit < 0 else limit + 1)  # and the total
        return section(rows)

    def _for_people(self, limit: int, is_markdown: bool) -> str:
        tabulate = as_markdown if is_markdown else as_text
        remarks = f"{self._method()}\n{gap_lines(self.gaps)}{note_lines(self.notes)}"
        if is_markdown:
            remarks = "".join(f"\n{markdown_text(line)}\n" for line in remarks.splitlines())
        text = tabulate(self._shown(limit)) + remarks
        if self.threshold is None:
            return text
        heading = f"\nOver the threshold of {self.threshold:g}%:"
        if self.regressions:
            return text + heading + ("\n\n" if is_markdown else "\n") + tabulate(section(self.regressions))
        text += f"{heading} nothing{', in what is there of a partial profile' if self.gaps else ''}."
        if any((one.percent or 0) > self.threshold for one in self.differences):
            text += " What shows more is a small share of its total, or within the noise."
        return f"{text}\n"

    def render(self, form: str, limit: int) -> str:
        if form != "json":
            return self._for_people(limit, form == "markdown")
        document = {
            "threshold": self.threshold,
            "regressions": [asdict(one) for one in self.regressions],
            "changes": [asdict(one) for one in self.differences],
            "per_step": self.comparison.is_per_step,
            "steps": self.comparison.steps,
            "method": self._method(),
            "partial": self.gaps,
            "notes": self.notes,
        }
        return json.dumps(document, indent=1) + "\n"
