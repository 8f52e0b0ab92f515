"""The ranks of a distributed job, and the section that they make."""

from itertools import groupby

from opscope.analysis.ranks.stragglers import place_of
from opscope.analysis.ranks.summary import RankTimes
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.units import format_count, format_share, format_time

_COLUMNS = (
    Column("rank", "Rank"),
    Column("host", "Host"),
    Column("wall", "Wall", format_time),
    Column("compute", "Compute", format_time, has_bars=True),
    Column("collectives", "Collectives", format_time, has_bars=True),
    Column("waiting", "Of which waiting", format_time, has_bars=True),
)


def as_ranges(numbers: list[int]) -> str:
    ranges = []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(ranges)


class Ranks(RankTimes):
    def verdict(self) -> str:
        if found := self.stragglers.found():
            text = " ".join(
                f"Straggler: {place_of(one)}. The others wait {format_time(one.lead_us)} longer than it does in "
                f"a step, which is {format_share(one.share, 1)} of the step."
                for one in found
            )
        elif not any(rank.durations for rank in self.rows()):
            text = "No collectives were recorded, so no straggler can be named."
        elif self.stragglers.can_tell:
            text = "No rank is later than the others step after step."
        else:
            text = "There are too few ranks or steps to tell whether one rank is late."
        return f"{text} Missing ranks: {as_ranges(self.missing)}." if self.missing else text

    def section(self) -> Section:
        return Section(
            name="ranks",
            title="Ranks",
            columns=_COLUMNS,
            rows=[vars(rank) for rank in self.rows()],
            conclusion=self.verdict(),
            facts={"Ranks": format_count(len(self))},
        )

    def table(self) -> str:
        return as_text(self.section())
