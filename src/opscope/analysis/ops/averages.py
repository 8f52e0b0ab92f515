"""Sums events into the rows of `key_averages()`. It works on whole columns, and makes no object for each event."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from opscope.pickling import public
from opscope.trace.events import SpanEvent
from opscope.trace.records import (
    HOST_MEMORY,
    MEMORY_NAME,
    OUT_OF_MEMORY_NAME,
    EventKind,
    Signature,
    device_type_of,
)
from opscope.trace.tables import NONE, Array, blocks
from opscope.trace.trace import Trace
from opscope.units import Timed

SUMMED = (
    "count",
    "flops",
    "cpu_time_total",
    "self_cpu_time_total",
    "device_time_total",
    "self_device_time_total",
    "cpu_memory_usage",
    "self_cpu_memory_usage",
    "device_memory_usage",
    "self_device_memory_usage",
)
SUMMED_TIMES = tuple(name for name in SUMMED if "time" in name)
DESCRIBING = (
    "key",
    "input_shapes",
    "overload_name",
    "stack",
    "scope",
    "device_type",
    "use_device",
    "is_async",
    "is_legacy",
    "is_user_annotation",
)
"""The attributes that a row copies from its first event, as torch's rows do."""
_MANY_GROUPS = 10_000


@public
@dataclass(eq=False, repr=False)
class Average(Timed):
    """One row of `key_averages()`: the sums over the `count` events that are named `key`.

    Times are in microseconds. A `_total` includes the ops inside an event, and a `self_` figure leaves them out.
    `cpu_time` and `device_time` are the means for one event. A `_memory_usage` is the bytes allocated minus the bytes
    freed. `flops` needs `with_flops`. `input_shapes`, `stack` and `overload_name` are set only if the rows are
    grouped by them. The other attributes describe the row's first event.
    """

    key: str = ""
    count: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    device_time_total: float = 0
    self_device_time_total: float = 0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    input_shapes: Any = ""
    overload_name: str = ""
    stack: list[str] = field(default_factory=list)
    scope: int = 0
    device_type: Any = field(default_factory=partial(device_type_of, 0))
    use_device: str | None = None
    is_async: bool = False
    is_legacy: bool = False
    is_user_annotation: bool = False
    is_top_level: bool = True
    kind: EventKind = EventKind.OP
    node_id: int = -1
    is_remote: bool = False
    first_event: Callable[[], Any] | None = None

    @property
    def cpu_parent(self) -> Any:
        return self.first_event().cpu_parent if self.first_event else None

    @property
    def cpu_children(self) -> list[Any]:
        return self.first_event().cpu_children if self.first_event else []

    def add(self, other: Any) -> "Average":
        """Add an event or another row to this row, and return this row."""
        if not self.count:
            for name in (*DESCRIBING, "is_top_level", "kind"):
                setattr(self, name, getattr(other, name))
        for name in SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self

    __iadd__ = add

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"first_event": None}  # a pickled row must not bring the whole trace along

    def __repr__(self) -> str:
        """Imitate torch's old format, which says `cuda`, because migrated code prints rows."""
        return (
            f"<FunctionEventAvg key={self.key} self_cpu_time={self.self_cpu_time_total_str} "
            f"cpu_time={self.cpu_time_str}  self_cuda_time={self.self_device_time_total_str} "
            f"cuda_time={self.device_time_str} input_shapes={self.input_shapes} "
            f"cpu_memory_usage={self.cpu_memory_usage} cuda_memory_usage={self.device_memory_usage}>"
        )


@dataclass(frozen=True)
class Grouping:
    """Says which events get separate rows, in addition to those that differ in name or device."""

    by_shape: bool = False
    by_overload: bool = False
    stack_part: Callable[[list[str]], list[str]] | None = None
    """Picks the frames to group by from a stack, which is given innermost first."""
    labels_apart: bool = True
    """Whether a label and an op with the same name get separate rows."""

    @classmethod
    def of(cls, by_shape: bool, stack_depth: int, by_overload: bool) -> "Grouping":
        return cls(by_shape, by_overload, (lambda stack: stack[:stack_depth]) if stack_depth > 0 else None)


def sum_events(trace: Trace, grouping: Grouping, selected: Array | None = None) -> dict[Hashable, Average]:
    """Sum the trace's events, or only the `selected` spans, into rows in order of first appearance.

    The dictionary's keys do not depend on the trace, so the rows of several traces can be added up.
    """
    group, keys = _span_groups(trace, grouping)
    sums, first = _sum_spans(trace, group, len(keys), selected)
    present = np.flatnonzero(sums["count"])
    present = present[np.lexsort((first[present], trace.spans.start[first[present]]))]
    columns = {name: values[present].tolist() for name, values in sums.items()}
    rows: dict[Hashable, Average] = {}
    starts: dict[Hashable, int] = {}
    for position, (number, span) in enumerate(zip(present.tolist(), first[present].tolist(), strict=True)):
        signature, frame = keys[number]
        stack = grouping.stack_part(trace.stack(frame)) if grouping.stack_part else []
        identity = _row_identity(signature, stack, grouping)
        row = rows.get(identity)
        if row is None:
            row = rows[identity] = _new_row(trace, signature, span, stack, grouping)
            starts[identity] = trace.spans.start.item(span)
        is_on_host = signature.kind is not EventKind.DEVICE and not signature.is_uncounted
        for name, values in columns.items():
            if is_on_host or "cpu" not in name:
                setattr(row, name, getattr(row, name) + int(values[position]))
        row.flops += signature.flops * int(columns["count"][position])
    for row in rows.values():
        for name in SUMMED_TIMES:
            setattr(row, name, getattr(row, name) / 1000 or 0)  # torch prints no time as 0, not 0.0
    if selected is None and len(trace.allocations):
        for start, row in _allocation_rows(trace, grouping):
            rows[row.key] = row
            starts[row.key] = start
        return {identity: rows[identity] for identity in sorted(rows, key=starts.__getitem__)}
    return rows


def _span_groups(trace: Trace, grouping: Grouping) -> tuple[Array, list[tuple[Signature, int]]]:
    """Return each span's group number, and the signature and stack frame of each group."""
    if grouping.stack_part is None:
        return trace.spans.signature, [(signature, NONE) for signature in trace.signatures]
    width = len(trace.frames) + 1
    pairs = trace.spans.signature.astype(np.int64) * width + trace.tree.frame + 1
    distinct, group = np.unique(pairs, return_inverse=True)
    return group, [(trace.signatures[pair // width], pair % width - 1) for pair in distinct.tolist()]


def _sum_spans(
    trace: Trace, group: Array, groups: int, selected: Array | None
) -> tuple[dict[str, Array], Array]:
    """Return the sums of each group, in nanoseconds and bytes, and the first span of each group."""
    spans = trace.spans
    tree = trace.tree
    columns = {}
    if selected is not None:
        columns["self_cpu_time_total"] = tree.self_cpu_ns
    if trace.info.device is not None:
        columns |= {"device_time_total": tree.device_ns, "self_device_time_total": tree.self_device_ns}
    if len(trace.allocations):
        columns |= {"cpu_memory_usage": tree.memory.host, "self_cpu_memory_usage": tree.self_host_bytes}
        if tree.memory.device.any():
            columns["device_memory_usage"] = tree.memory.device
            columns["self_device_memory_usage"] = tree.self_device_bytes
    # The extra last group takes the spans that are not counted.
    names = ("count", "cpu_time_total", "self_cpu_time_total", *columns)
    sums = {name: np.zeros(groups + 1) for name in names}
    first = np.full(groups + 1, NONE)
    # With very many groups, short blocks would make the cost quadratic.
    for block in blocks(len(spans)) if groups < _MANY_GROUPS else [slice(0, len(spans))]:
        own = group[block].astype(np.intp)
        skipped = tree.folded[block] if selected is None else ~selected[block]
        own[skipped] = groups
        length = (spans.end[block] - spans.start[block]).astype(np.float64)
        count = np.bincount(own, minlength=groups + 1)
        total = np.bincount(own, length, groups + 1)
        sums["count"] += count
        sums["cpu_time_total"] += total
        if selected is None:
            # Subtract each span's length from its parent's group. That gives self time without an extra column.
            parent = tree.parent[block]
            charged = np.where(skipped | (parent == NONE), groups, group.take(parent))
            if "is_async" in spans.stored:
                charged = np.where(spans.is_async[block], own, charged)
            sums["self_cpu_time_total"] += total - np.bincount(charged, length, groups + 1)
        for name, values in columns.items():
            sums[name] += np.bincount(own, values[block], groups + 1)
        new = (count > 0) & (first == NONE)
        if new.any():
            earliest = np.full(groups + 1, len(spans))
            np.minimum.at(earliest, own, np.arange(block.start, block.stop))
            first[new] = earliest[new]
    return {name: values[:groups] for name, values in sums.items()}, first[:groups]


def _row_identity(signature: Signature, stack: list[str], grouping: Grouping) -> Hashable:
    return (
        signature.key,
        signature.kind.is_beside_ops and signature.category,
        signature.device_type,
        signature.timed_by_events,
        grouping.labels_apart and signature.is_user_annotation,
        grouping.by_shape and str(signature.input_shapes),
        grouping.by_overload and signature.overload_name,
        *stack,
    )


def _new_row(trace: Trace, signature: Signature, span: int, stack: list[str], grouping: Grouping) -> Average:
    return Average(
        key=signature.key,
        input_shapes=signature.input_shapes if grouping.by_shape else "",
        overload_name=signature.overload_name if grouping.by_overload else "",
        stack=stack,
        scope=signature.scope,
        kind=signature.kind,
        device_type=device_type_of(signature.device_type),
        use_device=trace.info.device,
        is_async=trace.spans.is_async.item(span) and signature.kind is not EventKind.DEVICE,
        is_legacy=signature.timed_by_events,
        is_user_annotation=signature.is_user_annotation,
        is_top_level=trace.tree.parent.item(span) == NONE,
        first_event=partial(SpanEvent.at, trace, span),
    )


def _allocation_rows(trace: Trace, grouping: Grouping) -> Iterable[tuple[int, Average]]:
    """Yield the rows for allocations outside any op, each with the time of its first allocation."""
    outside = trace.allocations.take(trace.tree.memory.outside)
    taken = np.where(outside.failed, 0, outside.bytes)
    on_host = np.isin(outside.device_type, HOST_MEMORY)
    for name, rows in ((MEMORY_NAME, ~outside.failed), (OUT_OF_MEMORY_NAME, outside.failed)):
        if rows.any():
            row = Average(key=name, count=int(rows.sum()), use_device=trace.info.device)
            row.cpu_memory_usage = row.self_cpu_memory_usage = int(taken[rows & on_host].sum())
            row.device_memory_usage = row.self_device_memory_usage = int(taken[rows & ~on_host].sum())
            row.input_shapes = [] if grouping.by_shape else ""
            yield int(outside.time[rows].min()), row
