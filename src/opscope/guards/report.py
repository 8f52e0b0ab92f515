"""The result of the guard profiler, and its table."""

from collections.abc import Iterator
from dataclasses import dataclass

from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Row, Section
from opscope.guards.timing import GuardNode, Timing
from opscope.pickling import public
from opscope.units import format_share, format_time

_MAX_NAME = 70
_COLUMNS = (
    Column("name", "Cache entry and source"),
    Column("depth"),
    Column("guards", "Guards", lambda count: "" if count is None else str(count)),
    Column("median_us", "Median", format_time, has_bars=True),
    Column("spread_us", "Spread", lambda time_us: "" if time_us is None else format_time(time_us)),
)


@public
@dataclass
class EntryReport:
    """The outcome and the cost of checking one cache entry of a compiled function."""

    function: str
    location: str
    """The file and first line of the function, as `path:line`."""
    position: int
    """The entry's index. Dynamo tries a frame's entries in this order, and stops at the first hit."""
    failed_guard: str | None
    """The text of the guard that failed, or None for a hit."""
    is_checked: bool
    """False for an entry after the first hit, which the real call does not reach."""
    timing: Timing
    sources: list[GuardNode]
    """The cost of a hit, as a tree of the guarded values. The list is empty for a miss."""
    calls: int = 1
    """How many times the call entered this frame with the same outcome."""

    @property
    def hit(self) -> bool:
        """Whether all guards of the entry passed."""
        return self.failed_guard is None


@public
@dataclass
class GuardReport:
    """The cost of the guards in one call: a report for each cache entry, and the call's time in microseconds."""

    entries: list[EntryReport]
    call_us: float

    @property
    def total_us(self) -> float:
        """The time of the checks that the call really makes, in microseconds."""
        return sum(entry.timing.median_us * entry.calls for entry in self.entries if entry.is_checked)

    @property
    def share(self) -> float:
        """The fraction of the call's time that the guards take."""
        return self.total_us / self.call_us

    def section(self, max_depth: int = 3, max_children: int = 8) -> Section:
        """Return the report as a `Section`, which holds rows and columns. The arguments are those of `table`."""
        rows = []
        notes = []
        for entry in self.entries:
            rows.append(_entry_row(entry))
            rows += _source_rows(entry.sources, 1, max_depth, max_children)
            if not entry.hit:
                notes.append(f"{_title(entry)} ({entry.location}) fails on this guard: {entry.failed_guard}")
        share = format_share(self.total_us, self.call_us)
        total = (
            f"Guards take {format_time(self.total_us)} of the call's {format_time(self.call_us)} ({share})."
        )
        return Section(
            name="guards",
            title="Guards",
            columns=_COLUMNS,
            rows=rows,
            is_tree=True,
            conclusion="\n".join([*notes, total]),
        )

    def table(self, max_depth: int = 3, max_children: int = 8) -> str:
        """Return the report as text, with `max_depth` levels of sources and `max_children` under each one."""
        return as_text(self.section(max_depth, max_children))

    def __str__(self) -> str:
        return self.table()


def _title(entry: EntryReport) -> str:
    return f"{entry.function} [{entry.position}]"


def _entry_row(entry: EntryReport) -> Row:
    outcome = ["hit" if entry.hit else "miss"]
    if not entry.is_checked:
        outcome.append("not reached")
    if entry.calls > 1:
        outcome.append(f"{entry.calls} times")
    name = f"{_title(entry)}: {', '.join(outcome)}"
    return {"name": name, "depth": 0, "guards": None, **entry.timing._asdict()}


def _source_row(name: str, depth: int, nodes: list[GuardNode]) -> Row:
    return {
        "name": name,
        "depth": depth,
        "guards": sum(node.guards for node in nodes),
        "median_us": sum(node.time_us for node in nodes),
        "spread_us": None,
    }


def _source_rows(nodes: list[GuardNode], depth: int, max_depth: int, max_children: int) -> Iterator[Row]:
    if depth > max_depth:
        return
    for node in nodes[:max_children]:
        yield _source_row(node.name[:_MAX_NAME], depth, [node])
        yield from _source_rows(node.children, depth + 1, max_depth, max_children)
    if rest := nodes[max_children:]:
        yield _source_row(f"{len(rest)} more", depth, rest)
