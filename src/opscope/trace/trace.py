"""The result of every recording and of every file reader."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from opscope.trace.identity import Owner
from opscope.trace.nesting import find_parents, nesting_order
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Sightings, Spans, Table

if TYPE_CHECKING:
    from opscope.trace.tree import Tree

SomeTable = TypeVar("SomeTable", bound=Table)
OPTION_FLAGS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "all_threads")
"""The fields that a TraceInfo takes from the config."""
INFO_FLAGS = (*OPTION_FLAGS, "truncated")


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
    from_json: bool = False
    host: str = ""
    rank: int | None = None
    world_size: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace:
    info: TraceInfo = field(default_factory=TraceInfo)
    spans: Spans = field(default_factory=Spans)
    allocations: Allocations = field(default_factory=Allocations)
    calls: Calls = field(default_factory=Calls)
    sightings: Sightings = field(default_factory=Sightings)
    owners: Sequence[Owner] = ()
    signatures: Sequence[Signature] = ()
    tracks: Sequence[Track] = ()
    frames: Sequence[Frame] = ()
    texts: Sequence[str] = ()

    @property
    def profiler(self) -> str:
        return self.info.profiler

    @cached_property
    def tree(self) -> "Tree":
        from opscope.trace.tree import Tree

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


def nested(table: SomeTable) -> SomeTable:
    """Sort spans or calls that came in any order, and give them parents."""
    rows: Any = table
    order = nesting_order(rows.start, rows.end, rows.track)
    rows = rows.take(order)
    columns = {"parent": find_parents(rows.start, rows.end, rows.track, rows.stored.get("is_async"))}
    if "link" in rows.stored:
        columns["link"] = np.append(np.argsort(order), NONE)[rows.link]
    result: SomeTable = rows.with_columns(**columns)
    return result


def concatenate(traces: Sequence[Trace]) -> Trace:
    """One trace with the events of all, described as the first is. Equal tracks and owners become one."""
    if len(traces) == 1:
        return traces[0]
    shared = {
        name: {
            item: at
            for at, item in enumerate(dict.fromkeys(one for trace in traces for one in getattr(trace, name)))
        }
        for name in ("tracks", "owners")
    }

    def renumbering(to: str) -> list[Array]:
        """Per trace, each old position's new one, and then -1 for -1."""
        if to in shared:
            return [np.array([*map(shared[to].get, getattr(trace, to)), NONE], np.int32) for trace in traces]
        starts = np.cumsum([0, *(len(getattr(trace, to)) for trace in traces)])
        return [
            np.append(np.arange(*starts[at : at + 2]), NONE).astype(np.int32) for at in range(len(traces))
        ]

    def join(tables: list[Table]) -> Table:
        columns = {}
        for name, spec in tables[0].schema().items():
            if any(name in table.stored for table in tables) or (spec.refers_to and spec.default != NONE):
                pieces = [getattr(table, name) for table in tables]
                if spec.refers_to:
                    pieces = [new[old] for new, old in zip(renumbering(spec.refers_to), pieces, strict=True)]
                columns[name] = np.concatenate(pieces)
        return type(tables[0])(columns)

    tables: dict[str, Any] = {
        name: join([getattr(trace, name) for trace in traces])
        for name, value in traces[0].__getstate__().items()
        if isinstance(value, Table)
    }
    frames = [
        frame._replace(parent=parents.item(frame.parent), owner=owners.item(frame.owner))
        for trace, parents, owners in zip(traces, renumbering("frames"), renumbering("owners"), strict=True)
        for frame in trace.frames
    ]
    timed = [trace.info for trace in traces if trace.info.end_ns]
    info = replace(
        traces[0].info,
        start_ns=min((info.start_ns for info in timed), default=0),
        end_ns=max((info.end_ns for info in timed), default=0),
        truncated=any(trace.info.truncated for trace in traces),
    )
    return Trace(
        info=info,
        signatures=[signature for trace in traces for signature in trace.signatures],
        tracks=list(shared["tracks"]),
        owners=list(shared["owners"]),
        frames=frames,
        texts=[text for trace in traces for text in trace.texts],
        **tables,
    )
