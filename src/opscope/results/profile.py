"""The ways to read a profile, whether it was just recorded or loaded from a file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opscope.analysis.account.devices import Device
from opscope.analysis.account.steps import Step
from opscope.analysis.causes.explain import Explainer
from opscope.analysis.ops.averages import Average, Grouping
from opscope.analysis.ops.python_time import with_calls_as_ops
from opscope.errors import ProfilerError, warn
from opscope.formats import data_frames, saved
from opscope.formats.loading import read_trace
from opscope.formats.stacks import write_stacks
from opscope.formats.table import Layout
from opscope.pickling import public
from opscope.results import modules
from opscope.results.averages import Averages, key_averages, notebook_table, warn_of_gaps
from opscope.results.chrome import with_graph_annotations, write_chrome_trace
from opscope.results.devices import by_device
from opscope.results.events import Events, counted_events
from opscope.results.explanation import Explanation
from opscope.results.memory import Memory
from opscope.results.modules import ModuleRows
from opscope.results.page import Page
from opscope.results.printout import Printout
from opscope.results.rows import Rows
from opscope.results.steps import by_step
from opscope.results.tabular import Tabular
from opscope.trace.records import EventKind
from opscope.trace.selection import within_label
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, StrPath


@public
class Profile(Tabular):
    """Its `table()` has a line per event. For a line per op, use `key_averages().table()`."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def trace(self) -> Trace:
        return self._trace

    def events(self, *kinds: EventKind | str) -> Events:
        """The events that tables count, or else all events of the given kinds."""
        return (
            Events(self.trace, [EventKind(kind) for kind in kinds]) if kinds else counted_events(self.trace)
        )

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> Averages:
        """One row per name, or per name and input shapes, or per name and innermost `n` frames."""
        options = (group_by_input_shape, group_by_stack_n, group_by_overload_name)
        if include_python_functions:
            return key_averages(with_calls_as_ops(self.trace), Grouping.of(*options))
        return self._summed(*options)

    def _summed(self, by_shape: bool, stack_depth: int, by_overload: bool) -> Averages:
        return key_averages(self.trace, Grouping.of(by_shape, stack_depth, by_overload))

    def modules(self, by_class: bool = False) -> ModuleRows:
        """Calls, time, FLOPs and memory per module, as a tree, or per class. Needs `with_stack`."""
        return modules.by_class(self.trace) if by_class else modules.by_module(self.trace)

    def memory(self, device: object = None) -> Memory:
        """One device's memory by role and module. Needs `profile_memory`, `record_shapes` and `with_stack`."""
        return Memory(self.trace, device)

    def steps(self) -> Rows[Step]:
        """Each step's wall time, split into data, forward, backward, optimizer, communication, compiling and Python."""
        return by_step(self.trace)

    def devices(self) -> Rows[Device]:
        """Each device's busy, idle, compute and communication time."""
        return by_device(self.trace)

    def explain(self) -> Explanation:
        """What makes the steps slow, the dearest first."""
        explainer = Explainer()
        explainer.add(self.trace)
        return Explanation(explainer, self.trace.info.gaps)

    def within(self, label: str) -> "Profile":
        """Only what ran during a label or an op, with the kernels that it launched. A final `*` matches anything."""
        try:
            return Profile(within_label(self.trace, label))
        except ProfilerError as error:
            raise ProfilerError(f"the profile cannot be cut: {error}") from None

    def total_average(self) -> Average:
        return self.key_averages().total_average()

    @property
    def self_cpu_time_total(self) -> float:
        return self.key_averages().self_cpu_time_total

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        return self.events().laid_out(sort_by, row_limit, layout)

    def report(
        self, by: str = "op", format: str = "text", sort_by: str | None = None, row_limit: int | None = None
    ) -> str:
        """What `opscope report --by BY --format FORMAT` prints."""
        printout = Printout(by, format)
        printout.add(self.trace)
        warn_of_gaps(printout.unsaid_gaps)
        return printout.render(sort_by, row_limit)

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(
        self,
        path: StrPath,
        use_python_export: bool = False,
        cuda_graph_annotations: Mapping[int, Any] | None = None,
        graph_lanes: str = "none",
        default_stream: int = 7,
    ) -> None:
        """Write a Chrome trace, compressed if the name says so. The other arguments are torch's.

        A graph's kernels get their annotations, and stay on the streams that they ran on.
        """
        if graph_lanes != "none":
            warn(f"graph_lanes={graph_lanes!r} is ignored: kernels stay on the streams that they ran on")
        write_chrome_trace(with_graph_annotations(self.trace, cuda_graph_annotations or {}), path)

    def export_stacks(self, path: StrPath, metric: str = "self_cpu_time_total") -> None:
        """Write folded stacks for a flame graph."""
        write_stacks(self.trace, path, metric)

    def export_html(self, path: StrPath) -> None:
        """Write the report as one offline page."""
        page = Page()
        page.add(self.trace)
        page.write(path, Path(path).stem)

    def save(self, path: StrPath) -> Path:
        """Write the whole profile, for `opscope.load`. In a folder, the file is named after this rank."""
        target = Path(path)
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            target.mkdir(parents=True, exist_ok=True)
            target /= f"rank{self.trace.info.rank or 0}.opscope"
        saved.save(self.trace, target)
        return target

    def to_pandas(self) -> Any:
        """A DataFrame with a row per op, label, device activity and plug-in event."""
        warn_of_gaps(self.trace.info.gaps)
        return data_frames.to_pandas(self.trace)

    def to_arrow(self) -> Any:
        warn_of_gaps(self.trace.info.gaps)
        return data_frames.to_arrow(self.trace)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """IPython would otherwise show, or store beside the HTML, every event."""
        printer.text(self.report())

    def _repr_html_(self) -> str | None:
        return notebook_table(self.key_averages())


def load(path: StrPath, *, max_bytes: int = MAX_BYTES, allow_truncated: bool = False) -> Profile:
    """Open a saved profile, or a Chrome trace that is plain or packed with gzip or zstd.

    With `allow_truncated`, a trace that was cut off gives the events that it has, and says that it is partial.
    """
    return Profile(read_trace(path, max_bytes, allow_truncated=allow_truncated))
