"""A lazy sequence of a trace's events."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from opscope.trace.averages import Average, Averages, Grouping, key_averages
from opscope.trace.events import AllocationEvent, Event, PythonCall, SpanEvent
from opscope.trace.records import EventKind
from opscope.trace.tables import Array, blocks
from opscope.trace.trace import Trace


class Events(Sequence[Event]):
    """Events in order of their start.

    With no `kinds`, they are those that tables count: everything but Python calls and the
    allocations made inside an op.
    """

    def __init__(self, trace: Trace, kinds: Collection[EventKind] = ()) -> None:
        self.trace = trace
        self._kinds = frozenset(kinds)

    def __reduce__(self) -> tuple[Any, ...]:
        return Events, (self.trace, self._kinds)

    @cached_property
    def _spans(self) -> Array:
        shown: Array = ~self.trace.tree.folded
        if self._kinds:
            shown &= self.trace.per_signature(
                signature.kind in self._kinds for signature in self.trace.signatures
            )
        return shown

    @cached_property
    def _numbers(self) -> Array:
        """Each event's position in the spans, allocations and calls laid end to end."""
        trace, kinds = self.trace, self._kinds
        spans = np.flatnonzero(self._spans)
        allocations = trace.tree.memory.outside
        if kinds:
            wanted = (EventKind.OUT_OF_MEMORY in kinds, EventKind.ALLOCATION in kinds)
            allocations = np.flatnonzero(np.where(trace.allocations.failed, *wanted))
        calls = np.arange(len(trace.calls) if EventKind.PYTHON_CALL in kinds else 0)
        starts = [trace.spans.start[spans], trace.allocations.time[allocations], trace.calls.start[calls]]
        numbers = [spans, allocations + len(trace.spans), calls + len(trace.spans) + len(trace.allocations)]
        ordered: Array = np.concatenate(numbers)[np.argsort(np.concatenate(starts), kind="stable")]
        return ordered

    def _view(self, number: int) -> Event:
        trace = self.trace
        if number < len(trace.spans):
            return SpanEvent.at(trace, number)
        number -= len(trace.spans)
        if number < len(trace.allocations):
            return AllocationEvent.at(trace, number)
        return PythonCall.at(trace, number - len(trace.allocations))

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Event: ...
    @overload
    def __getitem__(self, index: slice) -> list[Event]: ...
    def __getitem__(self, index: int | slice) -> Event | list[Event]:
        if isinstance(index, slice):
            return list(map(self._view, self._numbers[index].tolist()))
        return self._view(int(self._numbers[index]))

    def __iter__(self) -> Iterator[Event]:
        for block in blocks(len(self)):
            yield from map(self._view, self._numbers[block].tolist())

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Sequence[Any]) -> list[Any]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Events | list) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} events>"

    def __str__(self) -> str:
        return self.table()

    def sort(self, *, key: Callable[[Event], Any], reverse: bool = False) -> None:
        ordered = sorted(self._numbers.tolist(), key=lambda number: key(self._view(number)), reverse=reverse)
        self._numbers = np.array(ordered, np.intp)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> Averages:
        grouping = Grouping.of(group_by_input_shapes, group_by_stack_n, group_by_overload_name)
        if self._kinds & {EventKind.PYTHON_CALL, EventKind.ALLOCATION, EventKind.OUT_OF_MEMORY}:
            raise ValueError("averages are over ops, labels, device activities and plug-in events only")
        return key_averages(self.trace, grouping, self._spans if self._kinds else None)

    def total_average(self) -> Average:
        return self.key_averages().total_average()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def table(self, sort_by: str | None = None, row_limit: int = 100, *widths: Any, **layout: Any) -> str:
        """One line per event. `opscope.formats.table.Layout` lists the other arguments."""
        from opscope.formats.table import Layout, render

        info = self.trace.info
        # Totals and widths come from the columns, so only the events shown need a view.
        summary = None if self._kinds else key_averages(self.trace, Grouping(by_shape=True, by_overload=True))
        options = Layout(*widths, **layout)
        return render(self, sort_by, row_limit, options, info.profile_memory, info.with_flops, summary)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write these events as a plain JSON array. The profile's own export has more detail."""
        from opscope.formats.chrome_array import write_array

        write_array(self, path)

    def export_stacks(self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total") -> None:
        from opscope.formats.stacks import write_stacks

        write_stacks(self.trace, path, metric)
