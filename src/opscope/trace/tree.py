"""What follows from a trace's columns: the op tree, and time and memory along it. All of it is lazy."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opscope.trace.contents import Contents
from opscope.trace.identity import ModuleInfo, OptimizerInfo
from opscope.trace.nesting import enclosing, merge_repeats, nearest_marked, subtree_sums
from opscope.trace.numbering import Numbering
from opscope.trace.records import BACKWARD_SCOPE, ENGINE_PREFIX, HOST_MEMORY, LAUNCH_CATEGORIES, EventKind
from opscope.trace.tables import NONE, Array, positions_in


class Groups:
    """The rows that hold each value of a reference column."""

    def __init__(self, references: Array) -> None:
        self._rows = np.argsort(references, kind="stable")
        self._sorted = references[self._rows].astype(np.intp)

    def __getitem__(self, value: int) -> list[int]:
        first, after = self._sorted.searchsorted((value, value + 1))
        rows: list[int] = self._rows[first:after].tolist()
        return rows


class MemoryUse(NamedTuple):
    host: Array
    device: Array
    outside: Array
    """The allocations that no span covers, and those that failed: these are events of their own."""


class Tree:
    """The tree that tables and views see: an only child is folded into a parent of the same name."""

    def __init__(self, trace: Contents) -> None:
        self.trace = trace
        self.spans = trace.spans
        names: Numbering[str] = Numbering()
        name_numbers = np.array([names[signature.key] for signature in trace.signatures], np.int32)
        self.parent, self.folded = merge_repeats(self.spans.parent, self.spans.signature, name_numbers)
        self.views: dict[tuple[type, int], Any] = {}

    def _surviving(self, rows: Array) -> Array:
        """Replace each folded row with the one it went into."""
        if not len(self.spans):
            return rows
        return np.where((rows != NONE) & self.folded[rows], self.parent[rows], rows)

    @cached_property
    def on_device(self) -> Array:
        return self.trace.per_signature(
            signature.kind is EventKind.DEVICE for signature in self.trace.signatures
        )

    @cached_property
    def is_torch_range(self) -> Array:
        kinds = (EventKind.OP, EventKind.LABEL)
        return self.trace.per_signature(signature.kind in kinds for signature in self.trace.signatures)

    @cached_property
    def children(self) -> Groups:
        return Groups(np.where(self.folded, NONE, self.parent))

    @cached_property
    def link(self) -> Array:
        return self._surviving(self.spans.link)

    @cached_property
    def linked(self) -> Groups:
        return Groups(self.link)

    @cached_property
    def call_children(self) -> Groups:
        return Groups(self.trace.calls.parent)

    def innermost(self, times: Array, tracks: Array) -> Array:
        """The op or label that was running on each track at each time."""
        rows = np.flatnonzero(self.is_torch_range & ~self.spans.is_async & ~self.folded)
        found = enclosing(self.spans.start[rows], self.spans.end[rows], self.spans.track[rows], times, tracks)
        return np.append(rows, NONE)[found]

    @cached_property
    def allocation_owner(self) -> Array:
        return self.innermost(self.trace.allocations.time, self.trace.allocations.track)

    @cached_property
    def allocations_of(self) -> Groups:
        return Groups(self.allocation_owner)

    def without_children(self, total: Array) -> Array:
        """Each span's own share of a quantity that includes its children's."""
        counted = np.flatnonzero((self.parent != NONE) & ~self.folded)
        own = total - np.bincount(self.parent[counted], total[counted], len(total)).astype(np.int64)
        return np.where(self.spans.is_async, 0, own)

    @cached_property
    def cpu_ns(self) -> Array:
        signatures = self.trace.signatures
        is_away = self.trace.per_signature(
            one.kind is EventKind.DEVICE or one.is_uncounted for one in signatures
        )
        return np.where(is_away, 0, self.spans.end - self.spans.start)

    @cached_property
    def self_cpu_ns(self) -> Array:
        return self.without_children(self.cpu_ns)

    @cached_property
    def self_call_ns(self) -> Array:
        """Each Python call's time outside the calls that it made."""
        calls = self.trace.calls
        length = calls.end - calls.start
        in_children = np.bincount(calls.parent + 1, length, len(calls) + 1)[1:]
        own: Array = length - in_children.astype(np.int64)
        return own

    @cached_property
    def is_kernel(self) -> Array:
        return self.trace.per_signature(
            signature.kind is EventKind.DEVICE and not signature.is_user_annotation
            for signature in self.trace.signatures
        )

    @cached_property
    def is_launch(self) -> Array:
        return self.trace.per_signature(one.category in LAUNCH_CATEGORIES for one in self.trace.signatures)

    @cached_property
    def launch(self) -> Array:
        """For each device activity, the runtime call that launched it."""
        correlation = self.spans.correlation
        found = np.full(len(correlation), NONE, np.int32)
        rows = np.flatnonzero((correlation > 0) & ~self.is_launch)
        found[rows] = positions_in(np.where(self.is_launch, correlation, 0), correlation[rows])
        return found

    @cached_property
    def kernels_of_no_op(self) -> Array:
        """The rows of those launched outside any op, such as a replayed graph's. They are linked to the launch."""
        return np.flatnonzero(self.is_kernel & (self.link != NONE) & self.is_launch[self.link])

    @cached_property
    def device_ns(self) -> Array:
        """A device activity's length; for an op, the kernels under it or the time between its CUDA events.

        As in torch.profiler, a kernel that no op launched counts only in its own row.
        """
        spans = self.spans
        if self.trace.info.device is None:
            return np.broadcast_to(np.int64(0), len(spans))
        length = spans.end - spans.start
        kernels = np.flatnonzero(self.is_kernel & (self.link != NONE))
        kernels = kernels[~self.is_launch[self.link[kernels]]]
        own = np.bincount(self.link[kernels], length[kernels], len(spans)).astype(np.int64)
        launched = subtree_sums(spans.parent, np.where(spans.is_async, 0, own))
        if "device_ns" in spans.stored:
            by_events, folded = spans.device_ns.copy(), np.flatnonzero(self.folded)
            by_events[self.parent[folded]] = by_events[folded]  # torch keeps the innermost's time
            launched = np.where(spans.device_ns > 0, by_events, launched)
        return np.where(self.on_device, length, launched)

    @cached_property
    def self_device_ns(self) -> Array:
        if self.trace.info.device is None:
            return self.device_ns
        return np.where(self.on_device, self.device_ns, self.without_children(self.device_ns))

    @cached_property
    def memory(self) -> MemoryUse:
        """Net bytes allocated while each span ran.

        As in torch.profiler, that counts every recorded thread, so a label around `backward()`
        includes the autograd threads' work. With `all_threads`, it counts the span's own thread.
        """
        spans, allocations = self.spans, self.trace.allocations
        if not len(allocations):
            nothing = np.broadcast_to(np.int64(0), len(spans))
            return MemoryUse(nothing, nothing, np.empty(0, np.intp))
        host, device = np.zeros(len(spans), np.int64), np.zeros(len(spans), np.int64)
        outside = allocations.failed.copy()
        per_thread = self.trace.info.all_threads
        spans_on, allocations_on = Groups(spans.track), Groups(allocations.track)
        for track in np.unique(allocations.track).tolist() if per_thread else [None]:
            rows = np.arange(len(spans)) if track is None else np.array(spans_on[track], np.intp)
            made = np.arange(len(allocations)) if track is None else np.array(allocations_on[track], np.intp)
            rows, made = rows[self.is_torch_range[rows]], made[~allocations.failed[made]]
            made = made[np.argsort(allocations.time[made], kind="stable")]
            first = np.searchsorted(allocations.time[made], spans.start[rows], "left")
            after = np.searchsorted(allocations.time[made], spans.end[rows], "right")
            on_host = np.isin(allocations.device_type[made], HOST_MEMORY)
            for totals, counted in ((host, on_host), (device, ~on_host)):
                if counted.any():
                    running = np.concatenate([[0], np.cumsum(allocations.bytes[made] * counted)])
                    totals[rows] = running[after] - running[first]
            opened = np.bincount(first, minlength=len(made) + 1) - np.bincount(after, minlength=len(made) + 1)
            outside[made] = np.cumsum(opened)[:-1] == 0
        return MemoryUse(host, device, np.flatnonzero(outside))

    @cached_property
    def self_host_bytes(self) -> Array:
        return self.without_children(self.memory.host)

    @cached_property
    def self_device_bytes(self) -> Array:
        return self.without_children(self.memory.device)

    @cached_property
    def backward_root(self) -> Array:
        """The backward node, or the engine's range around one, that each span is part of."""
        is_root = self.trace.per_signature(
            signature.scope == BACKWARD_SCOPE or signature.name.startswith(ENGINE_PREFIX)
            for signature in self.trace.signatures
        )
        return nearest_marked(self.spans.parent, is_root)

    @cached_property
    def forward_op(self) -> Array:
        """For each span of a backward pass, the op that made its autograd node.

        An op carries the number that the next node will get, so the maker is the last to carry it.
        """
        spans = self.spans
        found = np.full(len(spans), NONE, np.int32)
        root = self.backward_root
        is_root = root == np.arange(len(spans))
        forward = np.flatnonzero((spans.sequence >= 0) & ~is_root)
        backward = np.flatnonzero(root != NONE)
        backward = backward[spans.sequence[root[backward]] >= 0]
        if len(forward) and len(backward):
            thread = np.array([track.thread for track in self.trace.tracks], np.int64)[spans.track[forward]]
            asked = spans.forward_thread[root[backward]]
            is_known = np.isin(asked, thread).any()  # Kineto's files do not say which thread has which number
            if not is_known:
                thread, asked = np.zeros_like(thread), np.zeros_like(asked)
            keys = spans.sequence[forward] << 16 | thread
            order = np.lexsort((spans.start[forward], keys))
            wanted = spans.sequence[root[backward]] << 16 | asked
            at = order[np.searchsorted(keys[order], wanted, "right") - 1]
            found[backward] = np.where(keys[at] == wanted, forward[at], NONE)
        return self._surviving(found)

    @cached_property
    def frame(self) -> Array:
        """Each span's call path. A backward op has its forward op's."""
        if not self.trace.frames:
            return self.spans.frame
        return np.where(self.forward_op != NONE, self.spans.frame[self.forward_op], self.spans.frame)

    @cached_property
    def allocation_frame(self) -> Array:
        """Each allocation's call path: in a backward pass, that of the forward op."""
        forward = np.append(self.forward_op, NONE)[self.allocation_owner]
        return np.where(
            forward != NONE, np.append(self.spans.frame, NONE)[forward], self.trace.allocations.frame
        )

    def _innermost_owner(self, kind: type) -> Array:
        found = [NONE] * (len(self.trace.frames) + 1)
        for at, (_, parent, owner) in enumerate(self.trace.frames):
            found[at] = (
                owner if owner != NONE and isinstance(self.trace.owners[owner], kind) else found[parent]
            )
        return np.array(found, np.int32)

    @cached_property
    def module_of_frame(self) -> Array:
        """With one more element, for no frame."""
        return self._innermost_owner(ModuleInfo)

    @cached_property
    def optimizer_of_frame(self) -> Array:
        return self._innermost_owner(OptimizerInfo)
