"""The ways to read a profile, whether it was just recorded or loaded from a file."""

from typing import Any

from opscope.formats.chrome_writer import write_chrome_trace
from opscope.formats.files import StrPath
from opscope.formats.stacks import write_stacks
from opscope.trace.averages import Average, Averages, Grouping, key_averages
from opscope.trace.event_list import Events
from opscope.trace.records import EventKind
from opscope.trace.trace import Trace


class Profile:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def trace(self) -> Trace:
        return self._trace

    def events(self, *kinds: EventKind | str) -> Events:
        """The events that tables count, or else all events of the given kinds."""
        return Events(self.trace, [EventKind(kind) for kind in kinds]) if kinds else self.trace.tree.events

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> Averages:
        """One row per name, or per name and input shapes, or per name and innermost `n` frames."""
        return key_averages(
            self.trace, Grouping.of(group_by_input_shape, group_by_stack_n, group_by_overload_name)
        )

    def total_average(self) -> Average:
        return self.key_averages().total_average()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def table(self, sort_by: str | None = None, row_limit: int = 100, *widths: Any, **layout: Any) -> str:
        """One line per event. For one line per op, use `key_averages().table()`."""
        return self.events().table(sort_by, row_limit, *widths, **layout)

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: StrPath, use_python_export: bool = False) -> None:
        """Write a Chrome trace, gzipped if the name ends in `.gz`. torch's handlers pass the second argument."""
        write_chrome_trace(self.trace, path)

    def export_stacks(self, path: StrPath, metric: str = "self_cpu_time_total") -> None:
        """Write folded stacks for a flame graph."""
        write_stacks(self.trace, path, metric)
