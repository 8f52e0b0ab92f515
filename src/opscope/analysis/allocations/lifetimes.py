"""Works out when each block of memory lived, what it was for (its role), and which module it belonged to.

It uses allocations and frees, and also sightings: the moments at which an op, a module or an optimizer had a tensor.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opscope.analysis.ancestors import nearest_frame
from opscope.analysis.attribution.call_paths import Attribution
from opscope.analysis.endings.live import roles_of
from opscope.analysis.endings.places import Places
from opscope.trace.contents import SNAPSHOT
from opscope.trace.identity import OptimizerInfo
from opscope.trace.nesting import nearest_marked
from opscope.trace.records import ALL_REDUCE_NAME, EventKind, Frame, Role
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

BEFORE = np.iinfo(np.int64).min  # the start of a block that is older than the recording
AFTER = np.iinfo(np.int64).max  # the end of a block that outlives the recording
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
    made = trace.allocations
    seen = trace.sightings
    is_made = (made.device_type == device_type) & ~made.failed
    is_seen = seen.device_type == device_type
    if device_index is not None:
        is_made &= made.device_index == device_index
        # Files of version 1 do not say on which device a storage was seen.
        is_here = (seen.device_index < 0) & np.isin(seen.address, made.address[is_made])
        is_seen &= (seen.device_index == device_index) | is_here

    # Sort all events by address and time. A block begins at each allocation, at a new address, and after a free.
    address = np.concatenate([made.address[is_made], seen.address[is_seen]])
    time = np.concatenate([made.time[is_made], seen.time[is_seen]])
    order = np.lexsort((time, address))
    address = address[order]
    time = time[order]
    size = np.concatenate([made.bytes[is_made], seen.bytes[is_seen]])[order]
    row = np.concatenate([np.flatnonzero(is_made), np.flatnonzero(is_seen)])[order]
    is_sighting = order >= np.count_nonzero(is_made)
    is_allocation = ~is_sighting & (size > 0)
    change = np.zeros(len(row), np.int8)
    change[is_sighting] = seen.change[row[is_sighting]]
    is_free = (~is_sighting & (size < 0)) | (change < 0)
    begins = is_allocation | (change > 0)
    begins[:1] = True
    begins[1:] |= (address[1:] != address[:-1]) | is_free[:-1]
    block = np.cumsum(begins) - 1
    first = np.flatnonzero(begins)
    last = np.append(first[1:], len(time))[: len(first)] - 1

    is_new = is_allocation[first]
    blocks = Blocks(
        address=address[first],
        start=np.where(is_new | (change[first] > 0), time[first], BEFORE),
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

    if trace.info.profiler == SNAPSHOT and trace.info.status:  # It has stacks, but neither ops nor modules.
        blocks.role[:] = roles_of(Places(trace.info.status), "cuda")[made.frame[row[first]]]
        return blocks
    if seen.change.any():  # The sightings have what was found in the whole profile.
        blocks.role[block[is_sighting]] = seen.role[row[is_sighting]]
        blocks.owner[block[is_sighting]] = seen.owner[row[is_sighting]]
        return blocks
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
    """Subtract slices from the block that contains them, so that the weights of a mapped file count only once."""
    addresses = blocks.address[only_seen]
    times = np.sort(first_time[only_seen])
    low = addresses.searchsorted(blocks.address[allocated], "right")
    high = addresses.searchsorted(blocks.address[allocated] + blocks.bytes[allocated])
    was_live = times.searchsorted(blocks.start[allocated]) < times.searchsorted(blocks.end[allocated])
    for index in np.flatnonzero((low < high) & was_live).tolist():
        whole = allocated[index]
        slices = only_seen[low[index] : high[index]]
        seen_at = first_time[slices]
        slices = slices[(blocks.start[whole] <= seen_at) & (seen_at < blocks.end[whole])]
        blocks.bytes[whole] = max(blocks.bytes[whole] - blocks.bytes[slices].sum(), 0)
        blocks.start[slices] = blocks.start[whole]
        blocks.end[slices] = np.minimum(blocks.end[slices], blocks.end[whole])


def _call_times(trace: Trace, matches: Callable[[Frame], bool]) -> tuple[Array, Array]:
    rows = np.flatnonzero(np.array([matches(frame) for frame in trace.frames], bool)[trace.calls.frame])
    rows = rows[np.argsort(trace.calls.start[rows])]
    return trace.calls.start[rows], np.maximum.accumulate(trace.calls.end[rows])


def _is_under(trace: Trace, function: re.Pattern[str]) -> Array:
    """Return whether each frame is inside a call of a matching function. An extra last element is for NONE."""
    return np.not_equal(
        nearest_frame(trace, [bool(function.search(frame.name)) for frame in trace.frames]), NONE
    )


def _end_of_call_around(times: Array, trace: Trace, matches: Callable[[Frame], bool]) -> Array:
    """Return the end of the matching call that is running at each time, or BEFORE if none is."""
    starts, ends = _call_times(trace, matches)
    ends = np.append(ends, BEFORE)[np.searchsorted(starts, times, "right") - 1]
    return np.where(ends >= times, ends, BEFORE)


def _by_origin(trace: Trace, blocks: Blocks, new: Array, rows: Array) -> Array:
    """Give each new block a module and a role, by where it was allocated. Return which blocks got no role."""
    spans = trace.spans
    start = blocks.start[new]
    end = blocks.end[new]
    attribution = Attribution(trace)
    blocks.owner[new] = attribution.module_of_frame[attribution.allocation_frame[rows]]

    is_op = trace.per_signature(signature.kind is EventKind.OP for signature in trace.signatures)
    outermost = np.append(
        nearest_marked(spans.parent, is_op & ~np.append(is_op, False)[spans.parent]), [NONE]
    )
    op = outermost[trace.tree.allocation_owner[rows]]
    is_differentiated = np.zeros(len(spans) + 1, bool)
    is_differentiated[outermost[trace.tree.forward_op]] = True
    is_differentiated[NONE] = False

    optimizers = {number for number, owner in enumerate(trace.owners) if isinstance(owner, OptimizerInfo)}
    step_end = _end_of_call_around(start, trace, lambda frame: frame.owner in optimizers)
    backward_end = _end_of_call_around(start, trace, lambda frame: "method run_backward" in frame.name)
    frame = trace.allocations.frame[rows]
    rules = [  # the first rule that applies decides
        (_is_under(trace, _GATHERS_PARAMETERS)[frame], Role.PARAMETER),
        (_is_under(trace, _MAKES_BUCKETS)[frame] & (end == AFTER), Role.GRADIENT),
        (end <= np.append(spans.end, BEFORE)[op], Role.TEMPORARY),
        (attribution.is_recomputing[frame], Role.ACTIVATION),
        (end <= backward_end, Role.TEMPORARY),
        (backward_end != BEFORE, Role.GRADIENT),
        ((blocks.owner[new] != NONE) | is_differentiated[op], Role.ACTIVATION),
        (end <= step_end, Role.TEMPORARY),
        (step_end != BEFORE, Role.OPTIMIZER_STATE),
    ]
    roles = np.select(
        [applies for applies, _ in rules], [role.value for _, role in rules], Role.UNKNOWN.value
    )
    blocks.role[new] = roles
    return np.asarray(roles == Role.UNKNOWN.value)


def _by_sighting(trace: Trace, blocks: Blocks, block: Array, rows: Array, undecided: Array) -> None:
    """Set the role of each block that a module or an optimizer holds. An undecided block that an op reads is input."""
    role = trace.sightings.role[rows]
    owner = trace.sightings.owner[rows]
    read = block[role == Role.INPUT.value]
    blocks.role[read[undecided[read]]] = Role.INPUT.value
    weak_roles = (Role.TEMPORARY, Role.ACTIVATION, Role.UNKNOWN)
    for held in (*weak_roles, Role.OPTIMIZER_STATE, Role.GRADIENT, Role.PARAMETER):  # a later role wins
        blocks.role[block[role == held.value]] = held.value
    owned = np.flatnonzero(owner != NONE)
    first = owned[np.unique(block[owned], return_index=True)[1]]  # tied weights go to the first module
    blocks.owner[block[first]] = owner[first]
    # An optimizer's state belongs to the module of its parameter.
    module_of = {
        int(parameter.value.storage): number
        for number, info in reversed(list(enumerate(trace.owners)))
        if not isinstance(info, OptimizerInfo)
        for parameter in info.parameters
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
    """Identify DDP's buckets and unowned optimizer state, from the block that an op read just before."""
    if not len(block):
        return
    order = np.argsort(time, kind="stable")
    block = block[order]
    time = time[order]

    def last_read(moments: Array) -> Array:
        read = time.searchsorted(moments, "right") - 1
        return np.where((read >= 0) & (moments - time[read] < _SAME_CALL_NS), block[read], NONE)

    # A block that a backward pass all-reduces is one of DDP's gradient buckets.
    reductions = np.flatnonzero(trace.per_signature(op.name == ALL_REDUCE_NAME for op in trace.signatures))
    buckets = last_read(trace.spans.start[reductions[trace.tree.backward_root[reductions] != NONE]])
    buckets = buckets[(buckets != NONE) & (blocks.role[buckets] == Role.INPUT.value)]
    blocks.role[buckets] = Role.GRADIENT.value

    # State has no owner if its optimizer was deleted. It was made by an op like zeros_like(parameter).
    is_state = blocks.role == Role.OPTIMIZER_STATE.value
    state = np.flatnonzero(is_state & (blocks.owner == NONE) & (blocks.start != BEFORE))
    parameter = last_read(blocks.start[state])
    is_alike = (parameter != NONE) & (blocks.bytes[parameter] == blocks.bytes[state])
    blocks.owner[state[is_alike]] = blocks.owner[parameter[is_alike]]


def _end_old_gradients(trace: Trace, blocks: Blocks, unreported: Array, last_seen: Array) -> None:
    """End old gradients at the next `zero_grad`. torch reports no free for a CPU block from before the recording."""
    gone = np.flatnonzero(unreported & (blocks.role == Role.GRADIENT.value) & (last_seen < trace.info.end_ns))
    starts, _ = _call_times(trace, lambda frame: frame.name.endswith(": zero_grad"))
    next_call = np.searchsorted(starts, last_seen[gone])
    freed_at = np.where(next_call < len(starts), np.append(starts, [0])[next_call], last_seen[gone] + 1)
    blocks.end[gone] = np.minimum(blocks.end[gone], freed_at)
