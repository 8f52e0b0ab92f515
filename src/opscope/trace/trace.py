"""The result of every recording and of every file reader."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_
from typing import Any, TypeVar

import numpy as np

from opscope.pickling import public
from opscope.trace.contents import TABLES, Contents
from opscope.trace.contents import TraceInfo as TraceInfo  # Pickles from version 0.1 look for it here.
from opscope.trace.nesting import find_parents, nesting_order
from opscope.trace.numbering import Numbering
from opscope.trace.records import Frame
from opscope.trace.tables import NONE, Array, Table
from opscope.trace.tree import Tree

SomeTable = TypeVar("SomeTable", bound=Table)


@public
@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace(Contents):
    """The raw data of one profile. Every recorder and every file reader returns one.

    Get it from `prof.trace`, and use `opscope.Profile(trace)` to read one. `trace.info` describes the recording, and
    `len(trace)` is the number of events. The events are stored as NumPy columns, whose layout is internal.
    """

    @property
    def profiler(self) -> str:
        """The name of the recorder, which is the same as `info.profiler`."""
        return self.info.profiler

    @cached_property
    def tree(self) -> Tree:
        return Tree(self)

    def release(self) -> None:
        """Free the cached tree now. It refers back to the trace, so it would otherwise wait for the collector."""
        vars(self).pop("tree", None)

    def __len__(self) -> int:
        return len(self.spans) + len(self.allocations) + len(self.calls)

    def __repr__(self) -> str:
        return f"<Trace of {len(self):,} events from {self.profiler}>"

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def with_info(self, **changes: Any) -> "Trace":
        """Return a trace with the same events, in which the given fields of `info` are changed."""
        return replace(self, info=replace(self.info, **changes))


def nested(table: SomeTable) -> SomeTable:
    """Sort spans or calls into nesting order, and find their parents."""
    rows: Any = table
    order = nesting_order(rows.start, rows.end, rows.track)
    return with_parents(table.take(order), order)


def with_parents(table: SomeTable, order: Array) -> SomeTable:
    """Find the parents of rows that `order` has put into nesting order, and renumber their links."""
    rows: Any = table
    columns = {"parent": find_parents(rows.start, rows.end, rows.track, rows.stored.get("is_async"))}
    if "link" in rows.stored:
        new_row = np.full(len(order) + 1, NONE, np.int32)
        new_row[order] = np.arange(len(order), dtype=np.int32)
        columns["link"] = new_row[rows.link]
    result: SomeTable = rows.with_columns(**columns)
    return result


class _Joiner:
    """Concatenates traces. A signature, track, text, owner or frame that several traces have is stored once."""

    SHARED = ("signatures", "tracks", "texts", "owners")
    PATHS = ("frames", "lines")

    def __init__(self, traces: Sequence[Trace]) -> None:
        self._traces = traces
        self.items: dict[str, Numbering[Any]] = {name: Numbering() for name in self.SHARED + self.PATHS}
        self._new_positions = [self._number_items(trace) for trace in traces]

    def _number_items(self, trace: Trace) -> dict[str, Array]:
        """Return the new position of each item in each list. An extra last element maps NONE to NONE."""
        new = {
            name: [*(self.items[name][item] for item in getattr(trace, name)), NONE] for name in self.SHARED
        }
        for paths in self.PATHS:
            numbers = new[paths] = [NONE] * (len(getattr(trace, paths)) + 1)
            for position, (name, parent, owner) in enumerate(getattr(trace, paths)):
                numbers[position] = self.items[paths][Frame(name, numbers[parent], new["owners"][owner])]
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
        # Any other reference is to a row of the same table.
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
        device=next((info.device for info in infos if info.device), None),
        truncated=any(info.truncated for info in infos),
        device_is_partial=any(info.device_is_partial for info in infos),
        device_records_lost=sum(info.device_records_lost for info in infos),
        left_out=tuple(dict.fromkeys(gap for info in infos for gap in info.left_out)),
        earlier_peaks=infos[-1].earlier_peaks,
        status=infos[-1].status,
        context=reduce(or_, (info.context for info in infos)),
    )


def concatenate(traces: Sequence[Trace]) -> Trace:
    """Return one trace with the events of all. Its options are those of the first."""
    if len(traces) == 1:
        return traces[0]
    info = joined_info([trace.info for trace in traces])
    # A job's first piece comes before its device and its process group.
    metadata = {key: value for trace in reversed(traces) for key, value in trace.info.metadata.items()}
    ranked = next((trace.info for trace in traces if trace.info.rank is not None), info)
    info = replace(info, metadata=metadata, rank=ranked.rank, world_size=ranked.world_size)
    joiner = _Joiner(traces)
    parts: dict[str, Any] = {name: list(items) for name, items in joiner.items.items()}
    for name in TABLES:
        parts[name] = joiner.table(name)
    return Trace(info=info, **parts)
