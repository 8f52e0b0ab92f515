"""Gives a part of a recording the blocks of memory that were already live when it began."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from opscope.analysis.allocations.history import has_history, indices_of
from opscope.analysis.allocations.lifetimes import AFTER, BEFORE, Blocks, find_blocks
from opscope.trace.records import DeviceType
from opscope.trace.tables import NONE, Array, Sightings
from opscope.trace.trace import Trace, concatenate


def _blocks_by_device(trace: Trace) -> Iterator[tuple[int, int, Blocks]]:
    device_types = np.union1d(trace.allocations.device_type, trace.sightings.device_type)
    for device_type in device_types.tolist():
        for index in indices_of(trace, device_type) or [NONE]:
            yield device_type, index, find_blocks(trace, device_type, None if index == NONE else index)


def _seen_at(time: int, device_type: int, index: int, blocks: Blocks, chosen: Array) -> Sightings:
    columns = {key: getattr(blocks, key)[chosen] for key in ("address", "bytes", "role", "owner")}
    constants = {"time": time, "device_type": device_type, "device_index": index}
    return Sightings(
        columns | {key: np.full(len(columns["bytes"]), value) for key, value in constants.items()}
    )


def with_earlier_blocks(part: Trace, whole: Trace) -> Trace:
    """Return a part of a trace, with sightings added for the blocks that were already live when the part began."""
    if not has_history(whole):
        return part
    seen = part.sightings
    for device_type, index, blocks in _blocks_by_device(whole):
        for time in (part.info.start_ns, part.info.end_ns):
            is_live = (blocks.start < part.info.start_ns) & (blocks.end >= time)
            seen = seen.followed_by(_seen_at(time, device_type, index, blocks, is_live))
    return replace(part, sightings=seen)


def with_blocks_in_windows(part: Trace, trace: Trace) -> Trace:
    """Give a part that was cut to a label each block that was live in it, wherever the block began or ended."""
    if not has_history(trace):
        return part
    starts, ends = np.array(part.info.windows).T
    seen = Sightings()
    for device_type, index, blocks in _blocks_by_device(trace):
        first = ends.searchsorted(blocks.start)
        last = starts.searchsorted(blocks.end, "right") - 1
        is_live = first <= last
        first = first.clip(max=len(starts) - 1)
        began_inside = blocks.start >= starts[first]
        events = (
            (is_live, np.maximum(blocks.start, starts[first]), ~began_inside),
            (
                is_live & (blocks.end > ends[last]) & (blocks.end != AFTER),
                ends[last] + 1,
                np.full(len(last), -1),
            ),
        )
        for chosen, time, change in events:
            sightings = _seen_at(0, device_type, index, blocks, chosen)
            seen = seen.followed_by(sightings.with_columns(time=time[chosen], change=change[chosen]))
    return replace(part, sightings=seen)


def peaks_until(time: int, trace: Trace) -> tuple[tuple[str, int], ...]:
    """Return each device's peak up to a time, including the peaks before the trace."""
    return _peaks(time, trace, _blocks_by_device(trace)) if has_history(trace) else ()


def _peaks(
    time: int, trace: Trace, by_device: Iterable[tuple[int, int, Blocks]]
) -> tuple[tuple[str, int], ...]:
    peaks = dict(trace.info.earlier_peaks)
    for device_type, index, blocks in by_device:
        times = np.append(blocks.end, blocks.start)
        order = np.argsort(times, kind="stable")
        live = np.cumsum(np.append(-blocks.bytes, blocks.bytes)[order])
        device = DeviceType(device_type).name.lower() + ("" if index == NONE else f":{index}")
        peaks[device] = max(peaks.get(device, 0), int(live[times[order] <= time].max(initial=0)))
    return tuple(peaks.items())


def following(earlier: Trace, later: Trace) -> Trace:
    """Return a later recording, with sightings of the blocks that the earlier one left live, and with its peaks."""
    if not (has_history(earlier) and has_history(later)):
        return later
    just_before = later.info.start_ns - 1
    carried_before = earlier.sightings.address[earlier.sightings.time == earlier.info.start_ns - 1]
    by_device = list(_blocks_by_device(earlier))
    seen = Sightings()
    for device_type, index, blocks in by_device:
        # torch reports no free of a CPU block from before the first recording, so such a block may be gone.
        is_known = (blocks.start != BEFORE) | np.isin(blocks.address, carried_before)
        seen = seen.followed_by(
            _seen_at(just_before, device_type, index, blocks, is_known & (blocks.end == AFTER))
        )
    used = np.setdiff1d(seen.owner, [NONE])
    seen = seen.with_columns(owner=np.where(seen.owner == NONE, NONE, used.searchsorted(seen.owner)))
    left_over = Trace(sightings=seen, owners=[earlier.owners[number] for number in used.tolist()])
    info = replace(later.info, earlier_peaks=_peaks(just_before, earlier, by_device))
    return replace(concatenate([later, left_over]), info=info)
