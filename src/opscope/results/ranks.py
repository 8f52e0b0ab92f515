"""The ranks of a distributed job, and the section that they make."""

from itertools import groupby

from opscope.analysis.ranks import RankTimes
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
        rows = self.rows()
        late, early = min(rows, key=lambda rank: rank.waiting), max(rows, key=lambda rank: rank.waiting)
        lead = early.waiting - late.waiting
        if not any(rank.durations for rank in rows):
            text = "No collectives were recorded, so no straggler can be named."
        elif not lead:
            text = "No rank is later than another."
        else:
            host = f" on {late.host}" if late.host else ""
            text = (
                f"Straggler: rank {late.rank}{host}. Rank {early.rank} waits {format_time(lead)} longer "
                f"than it does, {format_share(lead, early.wall)} of the run."
            )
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
