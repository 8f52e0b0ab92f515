"""The result of every recording and of every file reader."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_
from typing import Any, TypeVar

import numpy as np

from opscope.pickling import public
from opscope.trace.context import Context
from opscope.trace.identity import Owner
from opscope.trace.nesting import find_parents, nesting_order
from opscope.trace.numbering import Numbering
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Marks, Sightings, Spans, Table
from opscope.trace.tree import Tree

SomeTable = TypeVar("SomeTable", bound=Table)
OPTION_FLAGS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "all_threads")
"""The fields that a TraceInfo takes from the config."""
INFO_FLAGS = (*OPTION_FLAGS, "truncated")
MOST_RANKS = 1 << 20
_NO_MARKS, _NO_CONTEXT = Marks(), Context()
"""A plain default also serves the pickles of releases that had no such field."""


@public
@dataclass(frozen=True, kw_only=True)
class TraceInfo:
    profiler: str = ""
    """The activity profiler that recorded the ops, or the kind of file that they came from."""
    start_ns: int = 0
    end_ns: int = 0
    device: str | None = None
    record_shapes: bool = False
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    all_threads: bool = False
    truncated: bool = False
    """Whether `max_events` ended the recording early."""
    device_is_partial: bool = False
    """Whether some of what the device did is missing."""
    device_records_lost: int = 0
    """How many records the tracer says that it dropped. A launch and its kernel are up to four."""
    left_out: tuple[str, ...] = ()
    """What else is missing, in words."""
    repaired_events: int = 0
    """How many events were invalid JSON in their file, and could be read whole all the same."""
    from_json: bool = False
    host: str = ""
    rank: int | None = None
    world_size: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    is_whole_program: bool = False
    """It begins with the program's imports and set-up."""
    has_failed: bool = False
    """The program ended with an error."""
    context: Context = _NO_CONTEXT
    windows: tuple[tuple[int, int], ...] = ()
    """If it was cut to a label, the stretches of time that are left."""

    @property
    def gaps(self) -> tuple[str, ...]:
        """What the profile lacks. Whatever shows its figures shows these too."""
        found = list(self.left_out)
        if self.truncated:
            found.append("recording stopped at max_events")
        if self.device_records_lost:
            found.append(f"at least {self.device_records_lost:,} device records were lost")
        elif self.device_is_partial:
            found.append("device records were lost, and the tracer did not say how many")
        return tuple(found)


@public
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace:
    info: TraceInfo = field(default_factory=TraceInfo)
    spans: Spans = field(default_factory=Spans)
    allocations: Allocations = field(default_factory=Allocations)
    calls: Calls = field(default_factory=Calls)
    sightings: Sightings = field(default_factory=Sightings)
    marks: Marks = _NO_MARKS
    owners: Sequence[Owner] = ()
    signatures: Sequence[Signature] = ()
    tracks: Sequence[Track] = ()
    frames: Sequence[Frame] = ()
    texts: Sequence[str] = ()

    @property
    def profiler(self) -> str:
        return self.info.profiler

    @cached_property
    def tree(self) -> Tree:
        return Tree(self)

    def release(self) -> None:
        """Drop what was derived from the columns. It refers back here, so it would otherwise wait for the collector."""
        vars(self).pop("tree", None)

    def __len__(self) -> int:
        return len(self.spans) + len(self.allocations) + len(self.calls)

    def __repr__(self) -> str:
        return f"<Trace of {len(self):,} events from {self.profiler}>"

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def with_info(self, **changes: Any) -> "Trace":
        return replace(self, info=replace(self.info, **changes))

    def per_signature(self, values: Iterable[Any], dtype: Any = bool) -> Array:
        """Spread one value per signature over the spans."""
        return np.fromiter(values, dtype, len(self.signatures))[self.spans.signature]

    def stack(self, frame: int) -> list[str]:
        """The call path that ends in `frame`, innermost first."""
        names = []
        while frame != NONE:
            name, frame, _ = self.frames[frame]
            if name:
                names.append(name)
        return names


def nested(table: SomeTable, order: Array | None = None) -> SomeTable:
    """Sort spans or calls that came in any order, and give them parents. The caller may know their `order`."""
    rows: Any = table
    if order is None:
        order = nesting_order(rows.start, rows.end, rows.track)
    rows = rows.take(order)
    columns = {"parent": find_parents(rows.start, rows.end, rows.track, rows.stored.get("is_async"))}
    if "link" in rows.stored:
        new_row = np.full(len(order) + 1, NONE, np.int32)
        new_row[order] = np.arange(len(order), dtype=np.int32)
        columns["link"] = new_row[rows.link]
    result: SomeTable = rows.with_columns(**columns)
    return result


class _Joiner:
    """Lays traces end to end. What their columns refer to is kept once, however many of them have it."""

    SHARED = ("signatures", "tracks", "texts", "owners")

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._traces = traces
        self.items: dict[str, Numbering[Any]] = {name: Numbering() for name in (*self.SHARED, "frames")}
        self._new_positions = [self._number_items(trace) for trace in traces]

    def _number_items(self, trace: Trace) -> dict[str, Array]:
        """Per list, each old position's new one, and then -1 for -1."""
        new = {
            name: [*(self.items[name][item] for item in getattr(trace, name)), NONE] for name in self.SHARED
        }
        frames = new["frames"] = [NONE] * (len(trace.frames) + 1)
        for at, (name, parent, owner) in enumerate(trace.frames):
            frames[at] = self.items["frames"][Frame(name, frames[parent], new["owners"][owner])]
        return {name: np.array(positions, np.int32) for name, positions in new.items()}

    def table(self, name: str) -> Table:
        tables: list[Table] = [getattr(trace, name) for trace in self._traces]
        columns = {}
        for column, spec in tables[0].schema().items():
            defaults_to_a_position = spec.refers_to and spec.default != NONE
            if defaults_to_a_position or any(column in table.stored for table in tables):
                pieces = [getattr(table, column) for table in tables]
                columns[column] = np.concatenate(self._renumbered(pieces, spec.refers_to))
        return type(tables[0])(columns)

    def _renumbered(self, pieces: list[Array], refers_to: str | None) -> list[Array]:
        if refers_to is None:
            return pieces
        if refers_to in self.items:
            return [new[refers_to][old] for new, old in zip(self._new_positions, pieces, strict=True)]
        # A table's references to rows are to its own.
        first_rows = accumulate(map(len, pieces), initial=0)
        return [
            np.where(old == NONE, NONE, old + first) for old, first in zip(pieces, first_rows, strict=False)
        ]


def joined_info(infos: Sequence[TraceInfo]) -> TraceInfo:
    timed = [info for info in infos if info.end_ns]
    return replace(
        infos[0],
        start_ns=min((info.start_ns for info in timed), default=0),
        end_ns=max((info.end_ns for info in timed), default=0),
        truncated=any(info.truncated for info in infos),
        device_is_partial=any(info.device_is_partial for info in infos),
        device_records_lost=sum(info.device_records_lost for info in infos),
        left_out=tuple(dict.fromkeys(gap for info in infos for gap in info.left_out)),
        context=reduce(or_, (info.context for info in infos)),
    )


def concatenate(traces: Sequence[Trace]) -> Trace:
    """One trace with the events of all, described as the first is."""
    if len(traces) == 1:
        return traces[0]
    info = joined_info([trace.info for trace in traces])
    joiner = _Joiner(traces)
    parts: dict[str, Any] = {name: list(items) for name, items in joiner.items.items()}
    for name in ("spans", "allocations", "calls", "sightings", "marks"):
        parts[name] = joiner.table(name)
    return Trace(info=info, **parts)
