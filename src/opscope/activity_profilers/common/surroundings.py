"""Records what happens around the ops: garbage collections, compilations and the use of process groups."""

import gc
import platform
import sys
import threading
import time
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opscope import torch_internals
from opscope.activity_profilers.common import compilations, gc_callbacks, heap
from opscope.activity_profilers.common.frame_names import libraries_among
from opscope.activity_profilers.common.source_files import sources_of
from opscope.config import ProfilerConfig
from opscope.trace.context import Compilation, Context, Group, OptimizerCall, Origin, Pause, Totals
from opscope.trace.trace import Trace

_SHORTEST_PAUSE_NS = 200_000
_LIBRARIES = ("torch", "numpy", "triton", "torchvision", "transformers", "accelerate", "lightning", "vllm")


def _noting_time(times: "array[int]") -> Iterator[None]:
    return map(times.append, iter(time.time_ns, None))


def _versions() -> tuple[tuple[str, str], ...]:
    versions = {"Python": platform.python_version()}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__dict__", {}).get("__version__")
        if isinstance(version, str):
            versions[name] = str(version)
    return tuple(versions.items())


class _Usage(NamedTuple):
    time_ns: int
    thread: int
    thread_cpu_ns: int
    heap_bytes: int | None

    @classmethod
    def now(cls, reads_heap: bool) -> "_Usage":
        heap_bytes = heap.bytes_in_use() if reads_heap else None
        return cls(time.time_ns(), threading.get_native_id(), time.thread_time_ns(), heap_bytes)

    def until(self, end: "_Usage") -> Totals:
        totals = Totals(self.time_ns, end.time_ns, self.thread, None, None)
        if end.thread == self.thread:
            totals = totals._replace(thread_cpu_ns=end.thread_cpu_ns - self.thread_cpu_ns)
        if end.heap_bytes is not None and self.heap_bytes is not None:
            totals = totals._replace(heap_growth=end.heap_bytes - self.heap_bytes)
        return totals


class Surroundings:
    def __init__(self, config: ProfilerConfig) -> None:
        self._reads_heap = config.profile_memory
        self._at_start: _Usage | None = None
        self._totals: tuple[Totals, ...] = ()
        self._starts = array("q")
        self._stops = array("q")
        self._on_collection = gc_callbacks.advancing(_noting_time(self._starts), _noting_time(self._stops))
        self.step_ends = array("q")
        self.optimizer_calls: list[OptimizerCall] = []
        self._counts_before: dict[str, Group] = {}
        self._counts: dict[str, Group] = {}
        self.notes: list[str] = []

    def start(self) -> None:
        self._counts_before = torch_internals.group_counts()
        compilations.keep_more_records()
        gc.callbacks.append(self._on_collection)
        self._at_start = _Usage.now(self._reads_heap)

    def note_totals(self) -> None:
        """Call this before the recorder stops, which takes time and memory of its own."""
        if self._at_start is not None and not self._totals:
            self._totals = (self._at_start.until(_Usage.now(self._reads_heap)),)

    def note_groups(self) -> None:
        """Read the operation counts now, because a destroyed group cannot be asked."""
        self._counts |= torch_internals.group_counts()

    def stop(self) -> None:
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not self._on_collection]

    def _pauses(self) -> tuple[Pause, ...]:
        starts = np.array(self._starts, np.int64)
        stops = np.array(self._stops, np.int64)
        stops = np.append(stops, [0])[stops.searchsorted(starts)]
        long = stops - starts >= _SHORTEST_PAUSE_NS
        return tuple(map(Pause, starts[long].tolist(), stops[long].tolist()))

    def _groups(self) -> tuple[Group, ...]:
        unused = Group((), 0)
        groups = (
            Group(ranks, operations - self._counts_before.get(name, unused).operations)
            for name, (ranks, operations) in self._counts.items()
        )
        return tuple(group for group in groups if group.operations > 0)

    def _from_the_compiler(self, trace: Trace) -> tuple[tuple[Compilation, ...], tuple[Origin, ...]]:
        """Read torch.compile's records. They are private, so a change in them must not lose the profile."""
        try:
            return compilations.seen_in(trace), compilations.origins_in(trace)
        except (AttributeError, TypeError, LookupError, ValueError) as error:
            self.notes = [
                f"torch.compile's records could not be read ({error!r}). The profile does not have the reasons "
                "for recompilations and graph breaks, or the layers of compiled kernels."
            ]
            return (), ()

    def context(self, trace: Trace) -> Context:
        compiled, origins = self._from_the_compiler(trace)
        return Context(
            pauses=self._pauses(),
            compilations=compiled,
            groups=self._groups(),
            origins=origins,
            step_ends=tuple(self.step_ends),
            optimizer_calls=tuple(self.optimizer_calls),
            libraries=libraries_among([*trace.frames, *trace.lines]),
            totals=self._totals,
            sources=sources_of(frame.name for frame in (*trace.frames, *trace.lines)),
            versions=_versions(),
        )
