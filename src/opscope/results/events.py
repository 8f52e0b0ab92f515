"""A lazy sequence of a trace's events."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, overload

import numpy as np

from opscope.analysis.ops import event_measures
from opscope.analysis.ops.averages import Average, Grouping, sum_events
from opscope.formats.chrome.array import write_array
from opscope.formats.stacks import write_stacks
from opscope.formats.table import Layout, check_sortable, gap_lines, render, up_to
from opscope.pickling import public
from opscope.results.averages import Averages, key_averages
from opscope.results.tabular import Tabular
from opscope.trace.events import AllocationEvent, Event, PythonCall, SpanEvent
from opscope.trace.records import EventKind
from opscope.trace.tables import Array, blocks
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath

_MOST_IN_REPR = 20_000


@public
class Events(Sequence[Event], Tabular):
    """A sequence of `Event` objects in order of start time, as `Profile.events()` returns it.

    Without `kinds`, it holds the events that tables count: all except Python calls and allocations inside an op.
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

    @property
    def _allocations(self) -> Array:
        if not self._kinds:
            return self.trace.tree.memory.outside
        failed = self.trace.allocations.failed
        is_shown = np.where(
            failed, EventKind.OUT_OF_MEMORY in self._kinds, EventKind.ALLOCATION in self._kinds
        )
        return np.flatnonzero(is_shown)

    @cached_property
    def _numbers(self) -> Array:
        """A number for each event. The spans are numbered first, then the allocations, then the Python calls."""
        trace = self.trace
        spans = np.flatnonzero(self._spans)
        allocations = self._allocations
        calls = np.arange(len(trace.calls) if EventKind.PYTHON_CALL in self._kinds else 0)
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
        """Look like a list, as torch's events do. The length is limited, since debuggers call this."""
        shown = list(map(repr, self[:_MOST_IN_REPR]))
        if len(self) > len(shown):
            shown.append(f"... and {len(self) - len(shown):,} more")
        return f"[{', '.join(shown)}]"

    def sort(self, *, key: Callable[[Event], Any], reverse: bool = False) -> None:
        """Sort the events in place, as `list.sort` does."""
        self._numbers = self._sorted(self._numbers, key, reverse)

    def _sorted(self, numbers: Array, key: Callable[[Event], Any], reverse: bool) -> Array:
        ordered = sorted(numbers.tolist(), key=lambda number: key(self._view(number)), reverse=reverse)
        return np.array(ordered, np.intp)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> Averages:
        """Sum these events, and return a row for each name. The arguments split rows as in `Profile.key_averages`."""
        grouping = Grouping.of(group_by_input_shapes, group_by_stack_n, group_by_overload_name)
        if self._kinds & {EventKind.PYTHON_CALL, EventKind.ALLOCATION, EventKind.OUT_OF_MEMORY}:
            raise ValueError("key_averages() can sum only ops, labels, device activities and plug-in events.")
        return key_averages(self.trace, grouping, self._spans if self._kinds else None)

    def total_average(self) -> Average:
        """Return one row, named "Total", with the sums over these events."""
        return self.key_averages().total_average()

    @property
    def self_cpu_time_total(self) -> float:
        """The sum of these events' self CPU times, in microseconds."""
        return self.key_averages().self_cpu_time_total

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        """Render the table. Order, totals and widths come from the columns, so only shown events become objects."""
        numbers = self._numbers
        if not len(numbers):
            return ""
        if layout.top_level_events_only:
            numbers = numbers[event_measures.is_top_level(self.trace)[numbers].astype(bool)]
        if sort_by is not None:
            numbers = self._descending(numbers, check_sortable(self[0], sort_by))
        shown = [self._view(number) for number in numbers[up_to(row_limit)].tolist()]
        info = self.trace.info
        table = render(shown, None, row_limit, layout, info.profile_memory, info.with_flops, self._summary())
        return table + gap_lines(info.gaps)

    def _descending(self, numbers: Array, attribute: str) -> Array:
        keys = event_measures.sort_keys(self.trace, attribute)
        if keys is None:
            return self._sorted(numbers, attrgetter(attribute), reverse=True)
        return numbers[np.argsort(-keys[numbers], kind="stable")]

    def _summary(self) -> list[Average]:
        grouping = Grouping(by_shape=True, by_overload=True)
        if not self._kinds:
            return list(sum_events(self.trace, grouping).values())
        rows = list(sum_events(self.trace, grouping, self._spans).values())
        rows += event_measures.allocation_sums(self.trace, self._allocations)
        if EventKind.PYTHON_CALL in self._kinds:
            rows += event_measures.call_sums(self.trace)
        return rows

    def export_chrome_trace(self, path: StrPath) -> None:
        """Write these events as a plain JSON array. `Profile.export_chrome_trace` writes more detail."""
        write_array(self, path)

    def export_stacks(self, path: StrPath, metric: str = "self_cpu_time_total") -> None:
        """Write folded stacks for a flame graph, with the self time of these events only."""
        write_stacks(self.trace, path, metric, spans=self._spans, calls=EventKind.PYTHON_CALL in self._kinds)
