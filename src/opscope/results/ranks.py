"""The table of a distributed job's ranks, and the verdict on stragglers."""

from itertools import groupby

from opscope.analysis.ranks.summary import RankTimes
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
    """Write sorted numbers in short form, such as "0-3, 7"."""
    ranges = []
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(ranges)


class Ranks(RankTimes):
    def verdict(self) -> str:
        if stragglers := self.stragglers.found():
            text = " ".join(
                f"Straggler: {straggler.where}. The other ranks wait {format_time(straggler.lead_us)} longer than "
                f"this rank in each step, which is {format_share(straggler.share, 1)} of the step."
                for straggler in stragglers
            )
        elif not self.has_collectives:
            text = "No collectives were recorded, so a straggler cannot be found."
        elif self.stragglers.can_tell:
            text = "No rank is later than the others in most steps."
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
