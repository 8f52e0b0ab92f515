"""Cuts a trace to a label or to a period of time."""

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.errors import ProfilerError
from opscope.trace.marks import flow_numbers, has_phase
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import Role
from opscope.trace.tables import NONE, Array, Marks, Samples, Spans, look_up
from opscope.trace.trace import SomeTable, Trace

_LASTING_ROLES = (Role.PARAMETER.value, Role.OPTIMIZER_STATE.value, Role.UNKNOWN.value)


def only(table: SomeTable, kept: Array) -> SomeTable:
    """Return the `kept` spans or calls. If a row's parent is dropped, its nearest kept ancestor replaces it."""
    rows: Any = table
    new_row = np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, NONE)
    columns = {"parent": look_up(new_row, look_up(nearest_marked(rows.parent, kept), rows.parent))}
    if "link" in rows.stored:
        columns["link"] = look_up(new_row, rows.link)
    return table.with_columns(**columns).take(kept)


def caused_at(trace: Trace) -> Array:
    """Return the start of each span. For a device activity, return the start of its launch or its op.

    Work that was launched before the recording gets a time just before the recording.
    """
    spans = trace.spans
    if not any(signature.device_type for signature in trace.signatures):
        return spans.start
    tree = trace.tree
    cause = np.where(tree.launch != NONE, tree.launch, spans.link)
    times = np.where(tree.on_device & (cause != NONE), spans.start[cause], spans.start)
    if len(launched := np.flatnonzero(tree.launch != NONE)):
        is_earlier = spans.correlation < spans.correlation[launched].min()
        is_earlier |= spans.start < spans.start[launched].min()
        is_earlier &= spans.correlation > 0
        times[tree.on_device & (cause == NONE) & is_earlier] = trace.info.start_ns - 1
    return times


def _kept_marks(trace: Trace, is_in_time: Array) -> Marks:
    """Return the marks that are in time, and all metadata. An arrow is kept whole if its start is in time."""
    if not len(trace.marks):
        return trace.marks
    flow = flow_numbers(trace)
    is_start = has_phase(trace, "s")
    has_a_start = has_phase(trace, "tf") & np.isin(flow, flow[is_start])
    kept = np.where(has_a_start, np.isin(flow, flow[is_start & is_in_time]), is_in_time)
    return trace.marks.take(kept | has_phase(trace, "M"))


def _samples_between(samples: Samples, start_ns: int, end_ns: int) -> Samples:
    """Return the samples in a period, and each thread's last earlier one, which still holds."""
    kept = (samples.time >= start_ns) & (samples.time < end_ns)
    earlier = np.flatnonzero(samples.time < start_ns)[::-1]
    kept[earlier[np.unique(samples.thread[earlier], return_index=True)[1]]] = True
    return samples.with_columns(time=np.maximum(samples.time, start_ns)).take(kept)


def _samples_for_a_label(trace: Trace, tracks: Array, start_ns: int) -> Samples:
    """A thread that enters the label has left the line of its earlier sample. Other threads may still be there."""
    samples = _samples_between(trace.samples, start_ns, np.iinfo(np.int64).max)
    threads = [tid for track in np.unique(tracks).tolist() if isinstance(tid := trace.tracks[track].tid, int)]
    return samples.take((samples.time > start_ns) | ~np.isin(samples.thread, threads))


def _with_lines_of_forward_ops(trace: Trace) -> Spans:
    """Give each backward op the line that it counts for, since its forward op may be cut out."""
    spans = trace.spans
    if not trace.lines:
        return spans
    forward = trace.tree.forward_op
    return spans.with_columns(line=np.where(forward != NONE, spans.line[forward], spans.line))


def within_label(trace: Trace, pattern: str) -> Trace:
    """Return what any thread did during a label or an op, with the device work that it launched.

    A `*` at the end of `pattern` matches any text.
    """

    def matches(name: str) -> bool:
        return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern

    def is_inside(start: Array, end: Array) -> Array:
        window = window_starts.searchsorted(start, "right") - 1
        return np.logical_and(window >= 0, end <= window_ends[window])

    spans = trace.spans
    chosen = trace.per_signature(matches(signature.name) for signature in trace.signatures)
    chosen &= trace.tree.is_torch_range
    if not chosen.any():
        raise ProfilerError(f"There is no label or op named {pattern!r}.")
    order = np.argsort(spans.start[chosen])
    window_starts = spans.start[chosen][order]
    window_ends = np.maximum.accumulate(spans.end[chosen][order])
    caused = caused_at(trace)
    kept = is_inside(caused, np.where(trace.tree.on_device, caused, spans.end))
    return replace(
        trace,
        spans=only(_with_lines_of_forward_ops(trace), kept),
        samples=_samples_for_a_label(trace, spans.track[chosen], window_starts.item(0)),
        calls=only(trace.calls, is_inside(trace.calls.start, trace.calls.end)),
        allocations=trace.allocations.take(is_inside(trace.allocations.time, trace.allocations.time)),
        marks=_kept_marks(trace, is_inside(trace.marks.time, trace.marks.time)),
    ).with_info(
        start_ns=window_starts.item(0),
        end_ns=int(spans.end[kept].max()),
        windows=tuple(zip(window_starts.tolist(), window_ends.tolist(), strict=True)),
        is_whole_program=False,
    )


def between(trace: Trace, start_ns: int, end_ns: int) -> Trace:
    """Return what the host did in a period, cut off at both ends, with the device work that it launched."""

    def overlaps(starts: Array, ends: Array) -> Array:
        return np.logical_and(starts < end_ns, (ends > start_ns) | (starts >= start_ns))

    def is_inside(times: Array) -> Array:
        return np.logical_and(times >= start_ns, times < end_ns)

    on_device = trace.tree.on_device
    caused = caused_at(trace)
    kept = overlaps(caused, np.where(on_device, caused, trace.spans.end))
    spans = trace.spans.with_columns(
        start=np.where(on_device, trace.spans.start, np.maximum(trace.spans.start, start_ns)),
        end=np.where(on_device, trace.spans.end, np.minimum(trace.spans.end, end_ns)),
    )
    calls = trace.calls
    cut_calls = calls.with_columns(start=np.maximum(calls.start, start_ns), end=np.minimum(calls.end, end_ns))
    # The tensors of modules and optimizers are seen only when a recording begins and ends, so keep those too.
    seen = trace.sightings
    is_later_gradient = (seen.role == Role.GRADIENT.value) & (seen.time >= start_ns)
    is_seen = is_inside(seen.time) | np.isin(seen.role, _LASTING_ROLES) | is_later_gradient
    return replace(
        trace,
        spans=only(spans, kept),
        calls=only(cut_calls, overlaps(calls.start, calls.end)),
        allocations=trace.allocations.take(is_inside(trace.allocations.time)),
        marks=_kept_marks(trace, is_inside(trace.marks.time)),
        samples=_samples_between(trace.samples, start_ns, end_ns),
        readings=trace.readings.take(is_inside(trace.readings.time)),
        shapes=trace.shapes.take(is_inside(trace.shapes.time)),
        sightings=seen.with_columns(time=np.clip(seen.time, start_ns, end_ns)).take(is_seen),
    ).with_info(start_ns=start_ns, end_ns=int(spans.end[kept].max(initial=end_ns)), is_whole_program=False)
