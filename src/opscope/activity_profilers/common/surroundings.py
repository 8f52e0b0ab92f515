"""Records what happens around the ops: garbage collections, compilations and the use of process groups."""

import gc
import time
from array import array
from functools import partial
from typing import Any

import numpy as np

from opscope import torch_internals
from opscope.activity_profilers.common import compilations
from opscope.activity_profilers.common.frame_names import libraries_among
from opscope.trace.context import Compilation, Context, Group, OptimizerCall, Origin, Pause
from opscope.trace.trace import Trace

_SHORTEST_PAUSE_NS = 200_000


def _noting_time(times: "array[int]") -> property:
    """Return a property that appends the time. It runs only C code, as a gc callback would swallow a Ctrl-C."""
    return property(partial(next, map(times.append, iter(time.time_ns, None))))


class Surroundings:
    def __init__(self) -> None:
        self._starts = array("q")
        self._stops = array("q")
        phases = type("Phases", (), {"start": _noting_time(self._starts), "stop": _noting_time(self._stops)})
        self._on_collection: Any = partial(getattr, phases())
        self.step_ends = array("q")
        self.optimizer_calls: list[OptimizerCall] = []
        self._counts_before: dict[str, Group] = {}
        self._counts: dict[str, Group] = {}
        self.notes: list[str] = []

    def start(self) -> None:
        self._counts_before = torch_internals.group_counts()
        gc.callbacks.append(self._on_collection)

    def note_groups(self) -> None:
        """Read the operation counts now, because a destroyed group cannot be asked."""
        self._counts |= torch_internals.group_counts()

    def stop(self) -> None:
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not self._on_collection]

    def _pauses(self) -> tuple[Pause, ...]:
        starts = np.array(self._starts, np.int64)
        stops = np.array(self._stops, np.int64)
        stops = np.append(stops, 0)[stops.searchsorted(starts)]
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
            libraries=libraries_among(trace.frames),
        )
