"""Parts of a trace, as traces."""

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.errors import ProfilerError
from opscope.trace.marks import flow_numbers, has_phase
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import EventKind, Role
from opscope.trace.tables import NONE, Array, Marks
from opscope.trace.trace import SomeTable, Trace

_LASTING = (Role.PARAMETER.value, Role.OPTIMIZER_STATE.value, Role.UNKNOWN.value)


def only(table: SomeTable, kept: Array) -> SomeTable:
    """Some spans or calls. A row whose parent goes gets its nearest ancestor that stays."""
    rows: Any = table
    new_row = np.append(np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, NONE), NONE)
    columns = {"parent": new_row[np.append(nearest_marked(rows.parent, kept), NONE)[rows.parent]]}
    if "link" in rows.stored:
        columns["link"] = new_row[rows.link]
    return table.with_columns(**columns).take(kept)


def caused_at(trace: Trace) -> Array:
    """When the host brought each span about: its start, or for a device's work, that of its launch or op."""
    spans, tree = trace.spans, trace.tree
    if not any(signature.device_type for signature in trace.signatures):
        return spans.start
    cause = np.where(tree.launch != NONE, tree.launch, spans.link)
    return np.where(tree.on_device & (cause != NONE), spans.start[cause], spans.start)


def _overlapping(starts: Array, ends: Array, start_ns: int, end_ns: int) -> Array:
    found: Array = (starts < end_ns) & ((ends > start_ns) | (starts >= start_ns))
    return found


def _marks_with(trace: Trace, is_in_time: Array) -> Marks:
    """An arrow goes with its beginning."""
    if not len(trace.marks):
        return trace.marks
    flow, begins = flow_numbers(trace), has_phase(trace, "s")
    follows = has_phase(trace, "tf") & np.isin(flow, flow[begins])
    kept = np.where(follows, np.isin(flow, flow[begins & is_in_time]), is_in_time)
    return trace.marks.take(kept | has_phase(trace, "M"))


def within(trace: Trace, chosen: Array) -> Trace:
    """What any thread did while one of the chosen spans ran, with all the work that it gave to devices."""
    spans, calls, made = trace.spans, trace.calls, trace.allocations
    order = np.argsort(spans.start[chosen])
    starts, reach = spans.start[chosen][order], np.maximum.accumulate(spans.end[chosen][order])

    def is_inside(begin: Array, end: Array) -> Array:
        latest = starts.searchsorted(begin, "right") - 1
        found: Array = (latest >= 0) & (end <= reach[latest])
        return found

    caused = caused_at(trace)
    kept = is_inside(caused, np.where(trace.tree.on_device, caused, spans.end))
    windows = tuple(zip(starts.tolist(), reach.tolist(), strict=True))
    return replace(
        trace,
        info=replace(
            trace.info,
            start_ns=starts.item(0),
            end_ns=int(spans.end[kept].max()),
            windows=windows,
            is_whole_program=False,
        ),
        spans=only(spans, kept),
        calls=only(calls, is_inside(calls.start, calls.end)),
        allocations=made.take(is_inside(made.time, made.time)),
        marks=_marks_with(trace, is_inside(trace.marks.time, trace.marks.time)),
    )


def within_label(trace: Trace, wanted: str) -> Trace:
    """A `*` at the end of the name stands for anything."""

    def matches(name: str) -> bool:
        return name == wanted or (wanted.endswith("*") and name.startswith(wanted[:-1]))

    chosen = trace.per_signature(
        one.kind in (EventKind.LABEL, EventKind.OP) and matches(one.name) for one in trace.signatures
    )
    if not chosen.any():
        raise ProfilerError(f"it has no label or op named {wanted!r}")
    return within(trace, chosen)


def between(trace: Trace, start_ns: int, end_ns: int) -> Trace:
    """What the host did in that time, cut at both ends, with all the work that it gave to devices."""
    spans, calls, made, seen = trace.spans, trace.calls, trace.allocations, trace.sightings
    on_device, caused = trace.tree.on_device, caused_at(trace)
    kept = _overlapping(caused, np.where(on_device, caused, spans.end), start_ns, end_ns)
    spans = spans.with_columns(
        start=np.where(on_device, spans.start, np.maximum(spans.start, start_ns)),
        end=np.where(on_device, spans.end, np.minimum(spans.end, end_ns)),
    )
    cut_calls = calls.with_columns(start=np.maximum(calls.start, start_ns), end=np.minimum(calls.end, end_ns))
    # What modules and optimizers hold is looked at only when a recording begins and ends.
    is_gradient = seen.role == Role.GRADIENT.value
    is_seen = np.isin(seen.role, _LASTING) | (seen.time >= start_ns) & ((seen.time < end_ns) | is_gradient)
    return replace(
        trace,
        info=replace(
            trace.info,
            start_ns=start_ns,
            end_ns=int(spans.end[kept].max(initial=end_ns)),
            is_whole_program=False,
        ),
        spans=only(spans, kept),
        calls=only(cut_calls, _overlapping(calls.start, calls.end, start_ns, end_ns)),
        allocations=made.take((made.time >= start_ns) & (made.time < end_ns)),
        marks=_marks_with(trace, (trace.marks.time >= start_ns) & (trace.marks.time < end_ns)),
        sightings=seen.with_columns(time=np.clip(seen.time, start_ns, end_ns)).take(is_seen),
    )
