"""The tree of ops, and each op's time and memory. Each is computed from the columns on first use."""

import threading
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opscope.trace.contents import Contents
from opscope.trace.identity import ModuleInfo, OptimizerInfo
from opscope.trace.nesting import latest_started, merge_repeats, nearest_marked, subtree_sums
from opscope.trace.numbering import Numbering
from opscope.trace.records import BACKWARD_SCOPE, ENGINE_PREFIX, HOST_MEMORY, LAUNCH_CATEGORIES, EventKind
from opscope.trace.tables import NONE, Array, blocks, look_up, positions_in

Shared = TypeVar("Shared")
_THREAD_BITS = 16
_ROWS_AT_ONCE = 1 << 16


class Groups:
    """Finds the rows that hold a given value in a reference column."""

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
    """The allocations that failed or that no span covers. Tables show them as separate events."""


class Tree:
    """The tree that tables and events show. An only child is folded into a parent of the same name."""

    def __init__(self, trace: Contents) -> None:
        self.trace = trace
        self.spans = trace.spans
        names: Numbering[str] = Numbering()
        name_numbers = np.array([names[signature.key] for signature in trace.signatures], np.int32)
        self.parent, self.folded = merge_repeats(self.spans.parent, self.spans.signature, name_numbers)
        self.views: dict[tuple[type, Hashable], Any] = {}
        self._locks: dict[object, threading.RLock] = {}

    def shared(self, kind: type[Shared], key: Hashable, make: Callable[[], Shared]) -> Shared:
        """Return a result that several reports need. It is made once, even if threads ask at the same time."""
        with self._locks.setdefault((kind, key), threading.RLock()):
            if (kind, key) not in self.views:
                self.views[kind, key] = make()
        result: Shared = self.views[kind, key]
        return result

    def _surviving(self, rows: Array) -> Array:
        """Replace each folded row with the row that it was folded into."""
        if not self.folded.any():
            return rows
        return np.where((rows != NONE) & self.folded[rows], self.parent[rows], rows)

    @cached_property
    def on_device(self) -> Array:
        return self.trace.has_kind(EventKind.DEVICE)

    @cached_property
    def is_torch_range(self) -> Array:
        return self.trace.has_kind(EventKind.OP, EventKind.LABEL)

    @cached_property
    def children(self) -> Groups:
        return Groups(np.where(self.folded, NONE, self.parent))

    @cached_property
    def link(self) -> Array:
        return self._surviving(self.spans.link)

    @cached_property
    def origin(self) -> Array:
        """The span that has the stack of each device activity: its cause, or itself if a graph has captured it."""
        is_captured = self.on_device & ((self.spans.frame != NONE) | (self.spans.line != NONE))
        if not is_captured.any():
            return self.link
        return np.where(is_captured, np.arange(len(self.spans)), self.link)

    @cached_property
    def linked(self) -> Groups:
        return Groups(self.link)

    @cached_property
    def call_children(self) -> Groups:
        return Groups(self.trace.calls.parent)

    def innermost(self, times: Array, tracks: Array) -> Array:
        """Return the op or label that was running on each track at each time."""
        spans = self.spans
        is_eligible = self.is_torch_range & ~spans.is_async & ~self.folded
        found = latest_started(spans.start, spans.track, is_eligible, times, tracks)
        # What contains the time is the span that started last, or one of its ancestors.
        unsure = np.flatnonzero(found != NONE)
        while len(unsure):
            rows = found[unsure]
            unsure = unsure.compress((spans.end[rows] <= times[unsure]) | ~is_eligible[rows])
            found[unsure] = spans.parent[found[unsure]]
            unsure = unsure.compress(found[unsure] != NONE)
        return found

    @cached_property
    def allocation_owner(self) -> Array:
        return self.innermost(self.trace.allocations.time, self.trace.allocations.track)

    @cached_property
    def allocations_of(self) -> Groups:
        return Groups(self.allocation_owner)

    def without_children(self, total: Array) -> Array:
        """Subtract the children's totals from each span's total."""
        charged = np.where(self.folded, NONE, self.parent) + 1
        own: Array = total - np.bincount(charged, total, len(total) + 1)[1:].astype(np.int64)
        own[self.spans.is_async] = 0
        return own

    @cached_property
    def cpu_ns(self) -> Array:
        is_off_host = self.trace.per_signature(signature.is_off_host for signature in self.trace.signatures)
        return np.where(is_off_host, 0, self.spans.end - self.spans.start)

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
        return self.trace.has_category(*LAUNCH_CATEGORIES)

    @cached_property
    def launch(self) -> Array:
        """The runtime call that launched each device activity."""
        correlation = self.spans.correlation
        launch = np.full(len(correlation), NONE, np.int32)
        rows = np.flatnonzero((correlation > 0) & ~self.is_launch)
        launch[rows] = positions_in(np.where(self.is_launch, correlation, 0), correlation[rows])
        return launch

    @cached_property
    def kernels_of_no_op(self) -> Array:
        """The kernels that were launched outside any op, as by a CUDA graph. Their link is the launch."""
        return np.flatnonzero(self.is_kernel & (self.link != NONE) & self.is_launch[self.link])

    @cached_property
    def device_ns(self) -> Array:
        """The duration of a device activity. An op has the sum of its kernels, or the time between its CUDA events.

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
            by_events = spans.device_ns.copy()
            folded = np.flatnonzero(self.folded)
            by_events[self.parent[folded]] = by_events[folded]  # torch keeps the innermost op's time.
            launched = np.where(spans.device_ns > 0, by_events, launched)
        return np.where(self.on_device, length, launched)

    @cached_property
    def self_device_ns(self) -> Array:
        if self.trace.info.device is None:
            return self.device_ns
        return np.where(self.on_device, self.device_ns, self.without_children(self.device_ns))

    @cached_property
    def memory(self) -> MemoryUse:
        """The bytes allocated minus the bytes freed while each span ran.

        As in torch.profiler, this counts every recorded thread, so a label around `backward()` includes the work
        of the autograd threads. With `all_threads`, it counts only the span's own thread.
        """
        spans = self.spans
        allocations = self.trace.allocations
        nothing = np.broadcast_to(np.int64(0), len(spans))
        if not len(allocations):
            return MemoryUse(nothing, nothing, np.empty(0, np.intp))
        on_host = np.isin(allocations.device_type, HOST_MEMORY)
        host = np.zeros(len(spans), np.int64)
        device = nothing if on_host.all() else np.zeros(len(spans), np.int64)
        outside = allocations.failed.copy()
        for rows, made in self._spans_with_their_allocations():
            made = made[~allocations.failed[made]]
            made = made[np.argsort(allocations.time[made], kind="stable")]
            times = allocations.time[made]
            running = [
                (totals, np.append([0], np.cumsum(allocations.bytes[made] * counted)))
                for totals, counted in ((host, on_host[made]), (device, ~on_host[made]))
                if counted.any()
            ]
            opened = np.zeros(len(made) + 1, np.int64)
            for block in blocks(len(rows), max(len(made), _ROWS_AT_ONCE)):
                ranges = rows[block][self.is_torch_range[rows[block]]]
                first = times.searchsorted(spans.start[ranges], "left")
                after = times.searchsorted(spans.end[ranges], "right")
                for totals, sums in running:
                    totals[ranges] = sums[after] - sums[first]
                opened += np.bincount(first, minlength=len(opened))
                opened -= np.bincount(after, minlength=len(opened))
            outside[made] = np.cumsum(opened)[:-1] == 0
        return MemoryUse(host, device, np.flatnonzero(outside))

    def _spans_with_their_allocations(self) -> Iterator[tuple[Array, Array]]:
        tracks = self.trace.allocations.track
        if not self.trace.info.all_threads:
            yield np.arange(len(self.spans)), np.arange(len(tracks))
            return
        spans_on = Groups(self.spans.track)
        allocations_on = Groups(tracks)
        for track in np.unique(tracks).tolist():
            yield np.array(spans_on[track], np.intp), np.array(allocations_on[track], np.intp)

    @cached_property
    def self_host_bytes(self) -> Array:
        return self.without_children(self.memory.host)

    @cached_property
    def self_device_bytes(self) -> Array:
        return self.without_children(self.memory.device)

    @cached_property
    def backward_root(self) -> Array:
        """The backward node that each span is part of, or the autograd engine's range around that node."""
        is_root = self.trace.per_signature(
            signature.scope == BACKWARD_SCOPE or signature.name.startswith(ENGINE_PREFIX)
            for signature in self.trace.signatures
        )
        return nearest_marked(self.spans.parent, is_root)

    @cached_property
    def forward_op(self) -> Array:
        """The op that created the autograd node of each span in a backward pass.

        Each op has the sequence number that the next node will get, so the creator is the last op with the number.
        """
        spans = self.spans
        creator = np.full(len(spans), NONE, np.int32)
        root = self.backward_root
        is_root = root == np.arange(len(spans))
        forward = np.flatnonzero((spans.sequence >= 0) & ~is_root)
        backward = np.flatnonzero(root != NONE)
        backward = backward[spans.sequence[root[backward]] >= 0]
        if len(forward) and len(backward):
            keys = spans.sequence[forward] << _THREAD_BITS
            wanted = spans.sequence[root[backward]] << _THREAD_BITS
            thread = np.array([track.thread for track in self.trace.tracks], np.int64)[spans.track[forward]]
            wanted_thread = spans.forward_thread[root[backward]]
            # Kineto's files do not say which thread has which number.
            if np.isin(wanted_thread, thread).any():
                keys |= thread
                wanted |= wanted_thread
            order = np.lexsort((spans.start[forward], keys))
            last = order[np.searchsorted(keys[order], wanted, "right") - 1]
            creator[backward] = np.where(keys[last] == wanted, forward[last], NONE)
        return self._surviving(creator)

    @cached_property
    def frame(self) -> Array:
        """The call path of each span. A backward op has the call path of its forward op."""
        if not self.trace.frames:
            return self.spans.frame
        return np.where(self.forward_op != NONE, self.spans.frame[self.forward_op], self.spans.frame)

    @cached_property
    def allocation_frame(self) -> Array:
        """The call path of each allocation. In a backward pass, it is the call path of the forward op."""
        forward = look_up(self.forward_op, self.allocation_owner)
        return np.where(forward != NONE, look_up(self.spans.frame, forward), self.trace.allocations.frame)

    def _innermost_owner(self, cls: type) -> Array:
        """Return each frame's innermost owner of this class. An extra last element maps NONE to NONE."""
        innermost = [NONE] * (len(self.trace.frames) + 1)
        for position, (_, parent, owner) in enumerate(self.trace.frames):
            is_call_of_one = owner != NONE and isinstance(self.trace.owners[owner], cls)
            innermost[position] = owner if is_call_of_one else innermost[parent]
        return np.array(innermost, np.int32)

    @cached_property
    def module_of_frame(self) -> Array:
        return self._innermost_owner(ModuleInfo)

    @cached_property
    def optimizer_of_frame(self) -> Array:
        return self._innermost_owner(OptimizerInfo)
