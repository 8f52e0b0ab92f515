"""Each block of memory: when it lived, what it was for, and which module it belonged to."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opscope.analysis.attribution.call_paths import Attribution
from opscope.trace.identity import OptimizerInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import ALL_REDUCE_NAME, EventKind, Frame, Role
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

BEFORE, AFTER = np.iinfo(np.int64).min, np.iinfo(np.int64).max
"""The start of a block that is older than the recording, and the end of one that outlives it."""
_GATHERS_PARAMETERS = re.compile(
    r"torch/distributed/.*fsdp.*: (foreach_all_gather(_copy_out)?|alloc_all_gather_outputs|init_all_gather_outputs"
    r"|_alloc_padded_unsharded_flat_param)$"
)
_MAKES_BUCKETS = re.compile(
    r"method _rebuild_buckets of|torch/nn/parallel/distributed.py.*: _ddp_init_helper$"
)
_SAME_CALL_NS = 1_000_000


@dataclass
class Blocks:
    address: Array
    start: Array
    end: Array
    bytes: Array
    role: Array
    owner: Array


def find_blocks(trace: Trace, device_type: int, device_index: int | None = None) -> Blocks:
    made, seen = trace.allocations, trace.sightings
    is_made, is_seen = (made.device_type == device_type) & ~made.failed, seen.device_type == device_type
    if device_index is not None:
        is_made &= made.device_index == device_index
        # Files of version 1 do not say on which device a storage was seen.
        is_here = (seen.device_index < 0) & np.isin(seen.address, made.address[is_made])
        is_seen &= (seen.device_index == device_index) | is_here
    rows, sightings = np.flatnonzero(is_made), np.flatnonzero(is_seen)

    # One history per address. A block begins at each allocation, and at anything else that has none to belong to.
    address = np.concatenate([made.address[rows], seen.address[sightings]])
    time = np.concatenate([made.time[rows], seen.time[sightings]])
    size = np.concatenate([made.bytes[rows], seen.bytes[sightings]])
    order = np.lexsort((time, address))
    address, time, size, is_sighting = address[order], time[order], size[order], order >= len(rows)
    row = np.concatenate([rows, sightings])[order]
    is_allocation, is_free = ~is_sighting & (size > 0), ~is_sighting & (size < 0)
    begins = is_allocation.copy()
    begins[:1] = True
    begins[1:] |= (address[1:] != address[:-1]) | is_free[:-1]
    block, first = np.cumsum(begins) - 1, np.flatnonzero(begins)
    last = np.append(first[1:], len(time))[: len(first)] - 1

    is_new = is_allocation[first]
    blocks = Blocks(
        address=address[first],
        start=np.where(is_new, time[first], BEFORE),
        end=np.where(is_free[last], time[last], AFTER),
        bytes=np.abs(size[first]),
        role=np.full(len(first), Role.UNKNOWN.value, np.int8),
        owner=np.full(len(first), NONE, np.int32),
    )
    # An address that is used again was freed by then, even if torch did not report it.
    reused = np.flatnonzero(blocks.address[1:] == blocks.address[:-1])
    blocks.end[reused] = np.minimum(blocks.end[reused], time[first[reused + 1]])
    blocks.start[reused + 1] = time[first[reused + 1]]
    in_old = is_sighting & ~is_new[block]
    np.maximum.at(blocks.bytes, block[in_old], size[in_old])

    _take_slices_out(blocks, np.flatnonzero(is_new), np.flatnonzero(is_sighting[first]), time[first])

    undecided = ~is_new
    undecided[is_new] = _by_origin(trace, blocks, np.flatnonzero(is_new), row[first[is_new]])
    _by_sighting(trace, blocks, block[is_sighting], row[is_sighting], undecided)
    _end_old_gradients(trace, blocks, ~is_new & ~is_free[last], time[last])
    is_read = is_sighting.copy()
    is_read[is_sighting] = seen.role[row[is_sighting]] == Role.INPUT.value
    _by_reading_op(trace, blocks, block[is_read], time[is_read])
    return blocks


def _take_slices_out(blocks: Blocks, allocated: Array, only_seen: Array, first_time: Array) -> None:
    """A storage may be a slice of another, as the weights of a mapped file are. Its bytes count once, as its own."""
    addresses, times = blocks.address[only_seen], np.sort(first_time[only_seen])
    low = addresses.searchsorted(blocks.address[allocated], "right")
    high = addresses.searchsorted(blocks.address[allocated] + blocks.bytes[allocated])
    was_live = times.searchsorted(blocks.start[allocated]) < times.searchsorted(blocks.end[allocated])
    for at in np.flatnonzero((low < high) & was_live).tolist():
        whole, slices = allocated[at], only_seen[low[at] : high[at]]
        slices = slices[
            (blocks.start[whole] <= first_time[slices]) & (first_time[slices] < blocks.end[whole])
        ]
        blocks.bytes[whole] = max(blocks.bytes[whole] - blocks.bytes[slices].sum(), 0)
        blocks.start[slices] = blocks.start[whole]
        blocks.end[slices] = np.minimum(blocks.end[slices], blocks.end[whole])


def _call_times(trace: Trace, matches: Callable[[Frame], bool]) -> tuple[Array, Array]:
    rows = np.flatnonzero(np.array([matches(frame) for frame in trace.frames], bool)[trace.calls.frame])
    rows = rows[np.argsort(trace.calls.start[rows])]
    return trace.calls.start[rows], np.maximum.accumulate(trace.calls.end[rows])


def _is_under(trace: Trace, function: re.Pattern[str]) -> Array:
    """For each frame, and one more."""
    callers = np.array([frame.parent for frame in trace.frames], np.int32)
    matches = np.array([bool(function.search(frame.name)) for frame in trace.frames], bool)
    return np.append(nearest_marked(callers, matches) != NONE, False)


def _end_of_call_around(times: Array, calls: tuple[Array, Array]) -> Array:
    """BEFORE for a time outside all of the calls."""
    ends = np.append(calls[1], BEFORE)[np.searchsorted(calls[0], times, "right") - 1]
    return np.where(ends >= times, ends, BEFORE)


def _by_origin(trace: Trace, blocks: Blocks, new: Array, rows: Array) -> Array:
    """Judge the blocks allocated while recording by where they were made. Returns which are left undecided."""
    tree, spans, start, end = trace.tree, trace.spans, blocks.start[new], blocks.end[new]
    owners = Attribution(trace)
    blocks.owner[new] = owners.module_of_frame[owners.allocation_frame[rows]]

    is_op = trace.per_signature(signature.kind is EventKind.OP for signature in trace.signatures)
    outermost = np.append(nearest_marked(spans.parent, is_op & ~np.append(is_op, False)[spans.parent]), NONE)
    op = outermost[tree.allocation_owner[rows]]
    is_differentiated = np.zeros(len(spans) + 1, bool)
    is_differentiated[outermost[tree.forward_op]] = True
    is_differentiated[NONE] = False

    backward_end = _end_of_call_around(
        start, _call_times(trace, lambda frame: "method run_backward" in frame.name)
    )
    steps = _call_times(
        trace, lambda frame: frame.owner != NONE and isinstance(trace.owners[frame.owner], OptimizerInfo)
    )
    step_end = _end_of_call_around(start, steps)
    frame = trace.allocations.frame[rows]
    rules = [
        (_is_under(trace, _GATHERS_PARAMETERS)[frame], Role.PARAMETER),
        (_is_under(trace, _MAKES_BUCKETS)[frame] & (end == AFTER), Role.GRADIENT),
        (end <= np.append(spans.end, BEFORE)[op], Role.TEMPORARY),
        (owners.is_recomputing[frame], Role.ACTIVATION),
        (end <= backward_end, Role.TEMPORARY),
        (backward_end != BEFORE, Role.GRADIENT),
        ((blocks.owner[new] != NONE) | is_differentiated[op], Role.ACTIVATION),
        (end <= step_end, Role.TEMPORARY),
        (step_end != BEFORE, Role.OPTIMIZER_STATE),
    ]
    blocks.role[new] = np.select(
        [rule for rule, _ in rules], [role.value for _, role in rules], Role.UNKNOWN.value
    )
    undecided: Array = blocks.role[new] == Role.UNKNOWN.value
    return undecided


def _by_sighting(trace: Trace, blocks: Blocks, block: Array, rows: Array, undecided: Array) -> None:
    """What a module or an optimizer holds overrides all else. Any other tensor that an op reads is an input."""
    role, owner = trace.sightings.role[rows], trace.sightings.owner[rows]
    read = block[role == Role.INPUT.value]
    blocks.role[read[undecided[read]]] = Role.INPUT.value
    for held in (
        Role.TEMPORARY,
        Role.ACTIVATION,
        Role.UNKNOWN,
        Role.OPTIMIZER_STATE,
        Role.GRADIENT,
        Role.PARAMETER,
    ):
        blocks.role[block[role == held.value]] = held.value
    owned = np.flatnonzero(owner != NONE)
    first = owned[np.unique(block[owned], return_index=True)[1]]  # of tied weights, the first module's
    blocks.owner[block[first]] = owner[first]
    # An optimizer's state belongs to the module of its parameter.
    module_of = {
        int(one.value.storage): at
        for at, info in reversed(list(enumerate(trace.owners)))
        if not isinstance(info, OptimizerInfo)
        for one in info.parameters
    }
    state_owner = {
        int(tensor.storage): module_of.get(int(parameter.value.storage), NONE)
        for info in trace.owners
        for parameter in info.parameters
        for _, tensor in parameter.state
    }
    state = np.flatnonzero(blocks.role == Role.OPTIMIZER_STATE.value)
    known = zip(blocks.address[state].tolist(), blocks.owner[state].tolist(), strict=True)
    blocks.owner[state] = [state_owner.get(address, owner) for address, owner in known]


def _by_reading_op(trace: Trace, blocks: Blocks, block: Array, time: Array) -> None:
    """What a backward pass reduces is one of DDP's buckets. State is of the module whose tensor it was modelled on."""
    spans, order = trace.spans, np.argsort(time, kind="stable")
    block, time = np.append(block[order], NONE), np.append(time[order], 0)

    def read_at(moments: Array) -> Array:
        at = time[:-1].searchsorted(moments, "right") - 1
        return np.where(moments - time[at] < _SAME_CALL_NS, block[at], NONE)

    reductions = np.flatnonzero(trace.per_signature(one.name == ALL_REDUCE_NAME for one in trace.signatures))
    buckets = read_at(spans.start[reductions[trace.tree.backward_root[reductions] != NONE]])
    buckets = (
        buckets[(buckets != NONE) & (blocks.role[buckets] == Role.INPUT.value)]
        if len(blocks.role)
        else buckets[:0]
    )
    blocks.role[buckets] = Role.GRADIENT.value

    # Its optimizer was gone by the end, and so could not be asked.
    is_unowned = (
        (blocks.role == Role.OPTIMIZER_STATE.value) & (blocks.owner == NONE) & (blocks.start != BEFORE)
    )
    state = np.flatnonzero(is_unowned)
    model = read_at(blocks.start[state])
    is_alike = (model != NONE) & (blocks.bytes[model] == blocks.bytes[state])
    blocks.owner[state[is_alike]] = blocks.owner[model[is_alike]]


def _end_old_gradients(trace: Trace, blocks: Blocks, unreported: Array, last_seen: Array) -> None:
    """torch does not report the free of a CPU block from before the recording. A gradient goes at `zero_grad`."""
    gone = np.flatnonzero(unreported & (blocks.role == Role.GRADIENT.value) & (last_seen < trace.info.end_ns))
    starts, _ = _call_times(trace, lambda frame: frame.name.endswith(": zero_grad"))
    at = np.searchsorted(starts, last_seen[gone])
    blocks.end[gone] = np.minimum(
        blocks.end[gone], np.where(at < len(starts), np.append(starts, 0)[at], last_seen[gone] + 1)
    )
