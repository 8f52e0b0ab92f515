"""The ways to read a profile, whether it was just recorded or loaded from a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opscope.analysis.account.devices import Device
from opscope.analysis.account.lines import Line
from opscope.analysis.account.steps import Step
from opscope.analysis.explain.explainer import Explainer
from opscope.analysis.ops.averages import Average, Grouping
from opscope.analysis.ops.python_time import with_calls_as_ops
from opscope.analysis.parts import part_within
from opscope.formats import data_frames, saved
from opscope.formats.loading import read_captures, read_trace
from opscope.formats.stacks import write_stacks
from opscope.formats.table import Layout
from opscope.pickling import public
from opscope.results.averages import Averages, key_averages, notebook_table, warn_of_gaps
from opscope.results.chrome import for_export, write_chrome_trace
from opscope.results.devices import by_device
from opscope.results.events import Events
from opscope.results.explanation import Explanation
from opscope.results.lines import by_line, placement
from opscope.results.memory import Memory
from opscope.results.modules import ModuleRows, by_module
from opscope.results.notebook import Text
from opscope.results.page import page_of
from opscope.results.printout import Printout
from opscope.results.rows import Rows
from opscope.results.steps import by_step
from opscope.results.tabular import Tabular
from opscope.trace.records import EventKind
from opscope.trace.trace import Trace
from opscope.utils.files import MAX_BYTES, StrPath


@public
class Profile(Tabular):
    """The result of a recording, with the methods that read, analyse and export it.

    `opscope.load` returns one, and `opscope.profile` is one. Times are in microseconds and sizes are in bytes.
    `table()` has a line for each event. For a line for each op name, use `key_averages().table()`.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @property
    def trace(self) -> Trace:
        """The recorded data, in columns. `trace.info` describes the recording."""
        return self._trace

    def events(self, *kinds: EventKind | str) -> Events:
        """Return the events of the given kinds, such as "op" or "label". By default, return those that tables count."""
        if kinds:
            return Events(self.trace, [EventKind(kind) for kind in kinds])
        # Every call returns the same object, so that a sort() of it lasts.
        events: Events = self.trace.tree.views.setdefault((Events, 0), Events(self.trace))
        return events

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
        include_python_functions: bool = False,
    ) -> Averages:
        """Sum the events, and return a row for each name.

        The `group_by` arguments split rows further: by input shapes, by the innermost `n` stack frames, or by
        overload. `include_python_functions` adds a row for each Python function, and needs `with_stack=True`.
        """
        options = (group_by_input_shape, group_by_stack_n, group_by_overload_name)
        if include_python_functions:
            return key_averages(with_calls_as_ops(self.trace), Grouping.of(*options))
        return self._summed(*options)

    def _summed(self, by_shape: bool, stack_depth: int, by_overload: bool) -> Averages:
        return key_averages(self.trace, Grouping.of(by_shape, stack_depth, by_overload))

    def modules(self, by_class: bool = False) -> ModuleRows:
        """Return the calls, time, FLOPs and memory of each module, or of each class. This needs `with_stack=True`."""
        return by_module(self.trace, by_class)

    def memory(self, device: object = None) -> Memory:
        """Return the memory of one device, such as "cpu" or "cuda:1", by role and by module.

        This needs `profile_memory`, `record_shapes` and `with_stack`. The default device is the accelerator with the
        highest peak, or the CPU if no accelerator allocated memory.
        """
        return Memory(self.trace, device)

    def steps(self) -> Rows[Step]:
        """Return a `Step` for each step, which splits its wall time into data, forward, backward and other phases."""
        return by_step(self.trace)

    def lines(self) -> Rows[Line]:
        """Return a `Line` for each line of your code, the largest first. This needs `with_lines` or `with_stack`."""
        return by_line(self.trace)

    def devices(self) -> Rows[Device]:
        """Return a `Device` for each GPU or other accelerator, with its busy, idle, compute and communication time."""
        return by_device(self.trace)

    def explain(self) -> Explanation:
        """Find out why the steps are slow, and return the findings, the largest saving first."""
        explainer = Explainer()
        explainer.add(self.trace)
        return Explanation(explainer, self.trace.info.gaps)

    def within(self, label: str) -> "Profile":
        """Return a profile of what ran during a label or an op, with the kernels that it launched.

        A `*` at the end of `label` matches any text. If nothing matches, this raises `ProfilerError`.
        """
        return Profile(part_within(self.trace, label))

    def total_average(self) -> Average:
        """Return one row, named "Total", with the sums over all events."""
        return self.key_averages().total_average()

    @property
    def self_cpu_time_total(self) -> float:
        """The sum of the events' self CPU times, in microseconds."""
        return self.key_averages().self_cpu_time_total

    def laid_out(self, sort_by: str | None, row_limit: int, layout: Layout) -> str:
        return self.events().laid_out(sort_by, row_limit, layout)

    def report(
        self, by: str = "op", format: str = "text", sort_by: str | None = None, row_limit: int | None = None
    ) -> str:
        """Return the text that `opscope report --by BY --format FORMAT` prints.

        `sort_by` orders the op reports. By default, text has up to 30 rows, and "csv" and "json" have all rows.
        """
        printout = Printout(by, format, row_limit)
        printout.combine(printout.summarize(self.trace))
        warn_of_gaps(printout.unsaid_gaps)
        return Text(printout.render(sort_by))

    def export_chrome_trace(
        self,
        path: StrPath,
        use_python_export: bool = False,
        cuda_graph_annotations: Mapping[int, Any] | None = None,
        graph_lanes: str = "none",
        default_stream: int = 7,
    ) -> None:
        """Write a Chrome trace, which is compressed if `path` ends in `.gz` or `.zst`.

        The other arguments are those of torch.profiler. `cuda_graph_annotations` is added to the kernels of CUDA
        graphs. The rest have no effect: kernels always stay on the streams that they ran on.
        """
        write_chrome_trace(for_export(self.trace, cuda_graph_annotations, graph_lanes), path)

    def export_stacks(self, path: StrPath, metric: str = "self_cpu_time_total") -> None:
        """Write folded stacks for a flame graph, with self CPU or device time. This needs `with_stack=True`."""
        write_stacks(self.trace, path, metric)

    def export_html(self, path: StrPath, with_source: bool = True) -> None:
        """Write the findings, reports and charts as one HTML page that works offline.

        The page shows a few lines of your code around each finding, unless `with_source` is false.
        """
        page_of(self.trace, with_source).write(path, Path(path).stem)

    def save(self, path: StrPath) -> Path:
        """Save the whole profile for `opscope.load`, and return the path of the file.

        If `path` is a folder or ends in a slash, the file is `rank<N>.opscope` in that folder.
        """
        target = Path(path)
        if target.is_dir() or os.fspath(path).endswith(os.sep):
            target.mkdir(parents=True, exist_ok=True)
            target /= f"rank{self.trace.info.rank or 0}.opscope"
        saved.save(self.trace, target)
        return target

    def to_pandas(self) -> Any:
        """Return a pandas DataFrame with a row for each op, label, device activity and plug-in event."""
        warn_of_gaps(self.trace.info.gaps)
        return data_frames.to_pandas(self.trace, placement(self.trace))

    def to_arrow(self) -> Any:
        """Return a pyarrow Table with the same rows and columns as `to_pandas()`."""
        warn_of_gaps(self.trace.info.gaps)
        return data_frames.to_arrow(self.trace, placement(self.trace))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Give IPython the short report. By default it would show every event, or store them in the notebook."""
        printer.text(self.report())

    def _repr_html_(self) -> str | None:
        return notebook_table(self.key_averages())


def load(
    path: StrPath,
    *,
    max_bytes: int = MAX_BYTES,
    allow_truncated: bool = False,
    captures: Iterable[StrPath] = (),
) -> Profile:
    """Open a saved profile or a Chrome trace. The trace may be compressed with gzip or zstd.

    A file that is damaged, or larger than `max_bytes` when unpacked, raises `FormatError`. With `allow_truncated`, a
    trace that was cut off opens with the events that it has, and is marked as partial. `captures` is a list of
    profiles that recorded the capture of CUDA graphs. The replayed kernels get their ops and modules from those.
    """
    if isinstance(captures, str | os.PathLike):
        raise TypeError("captures must be a list of paths, such as captures=[path].")
    graphs = [read_captures(capture, max_bytes) for capture in captures]
    return Profile(read_trace(path, max_bytes, allow_truncated=allow_truncated, captures=graphs))
