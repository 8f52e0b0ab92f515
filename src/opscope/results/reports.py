"""The list of all reports, which `opscope report --by`, `Profile.report` and the HTML page read.

To add a report, write a function that turns a `Trace` into a `Section` (a table), and add a line to `REPORTS`:
`"label": Report(lambda: EachProfile(label_section))`. The key is the name that `--by` takes.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from opscope.analysis.account.steps import Steps
from opscope.analysis.allocations.history import has_history
from opscope.analysis.ops.averages import Grouping
from opscope.errors import ProfilerError
from opscope.formats.section import Section
from opscope.results.devices import by_device, by_idle_cause, by_kernel
from opscope.results.endings import live_section, thread_section
from opscope.results.gatherers import AcrossRanks, EachProfile, Gatherer, SummedOps
from opscope.results.lines import by_line
from opscope.results.memory import peak_section, role_section
from opscope.results.modules import by_module, class_section
from opscope.results.steps import by_function, by_stage, by_step
from opscope.trace.trace import Trace

_BY_STACK = Grouping.of(by_shape=False, stack_depth=5, by_overload=False)
_FLAGS = {
    "record_shapes": "--shapes",
    "profile_memory": "--memory",
    "with_stack": "--stack",
    "with_flops": "--flops",
}


@dataclass(frozen=True)
class Report:
    gatherer: Callable[[], Gatherer]
    """Makes a new, empty gatherer each time that the report is run."""
    needs: tuple[str, ...] = ()
    """The options that the profile must have been recorded with, such as "with_stack"."""
    is_on_page: Callable[[Trace], bool] = lambda trace: True
    """Says whether the HTML page includes the report when `--by` does not ask for it."""
    beside: tuple[str, ...] = ()
    """The names of other reports that the text format prints after this one."""
    view: str = ""
    """The part of the HTML page that shows the report. By default the report gets a part of its own."""
    reads_account: bool = False
    """Whether the page makes it in one thread with the findings, whose account it shares."""

    def missing_options(self, trace: Trace) -> list[str]:
        return [option for option in self.needs if not getattr(trace.info, option)]


def how_to_record(options: list[str], subject: str = "This report") -> str:
    keywords = ", ".join(f"{option}=True" for option in options)
    flags = " ".join(_FLAGS[option] for option in options)
    return f"{subject} needs a profile recorded with {keywords}, or with opscope run {flags}."


def _only_on_request(trace: Trace) -> bool:
    return False


def _has_stages(trace: Trace) -> bool:
    return Steps.of(trace).has_stages


def _has_shortage(trace: Trace) -> bool:
    return bool(trace.info.status and trace.info.status.shortage)


def _has_threads(trace: Trace) -> bool:
    return bool(trace.info.status and trace.info.status.threads)


def _from_rows(rows_of: Callable[[Trace], Any], takes_limit: bool = True) -> Callable[[], Gatherer]:
    """Like `EachProfile`, but for a function that returns `Rows`. Return the gatherer's factory."""
    return lambda: EachProfile(lambda trace: rows_of(trace).section(), takes_limit)


REPORTS = {
    "op": Report(lambda: SummedOps(Grouping()), view="Ops"),
    "shape": Report(
        lambda: SummedOps(Grouping(by_shape=True), "shapes", "Ops by input shapes"),
        needs=("record_shapes",),
        is_on_page=_only_on_request,
        view="Ops",
    ),
    "stack": Report(
        lambda: SummedOps(_BY_STACK, "stacks", "Ops by stack"),
        needs=("with_stack",),
        is_on_page=_only_on_request,
        view="Ops",
    ),
    "step": Report(_from_rows(by_step), view="Steps", reads_account=True),
    "stage": Report(_from_rows(by_stage, takes_limit=False), is_on_page=_has_stages, view="Steps"),
    "line": Report(
        _from_rows(by_line), is_on_page=lambda trace: bool(trace.lines), view="Python", reads_account=True
    ),
    "python": Report(_from_rows(by_function), needs=("with_stack",), view="Python"),
    "device": Report(
        _from_rows(by_device, takes_limit=False), beside=("idle", "kernel-class", "kernel"), view="Devices"
    ),
    "kernel": Report(_from_rows(by_kernel), view="Devices"),
    "kernel-class": Report(_from_rows(partial(by_kernel, by_class=True)), view="Devices"),
    "idle": Report(_from_rows(by_idle_cause), view="Devices"),
    "module": Report(_from_rows(by_module, takes_limit=False), needs=("with_stack",), view="Modules"),
    "class": Report(lambda: EachProfile(class_section), needs=("with_stack",), view="Modules"),
    "memory": Report(
        lambda: EachProfile(role_section), is_on_page=_only_on_request, beside=("peak",), view="Memory"
    ),
    "peak": Report(lambda: EachProfile(peak_section), is_on_page=has_history, view="Memory"),
    "live": Report(
        lambda: EachProfile(live_section, takes_limit=True), is_on_page=_has_shortage, view="Memory"
    ),
    "thread": Report(lambda: EachProfile(thread_section), is_on_page=_has_threads),
    "rank": Report(AcrossRanks, view="Ranks"),
}
JOB_REPORTS = ("rank",)
"""The reports that text and HTML output always include when several files are read."""


class Summary(NamedTuple):
    """What some reports need of one trace."""

    gaps: list[str]
    by_report: dict[str, Any]


def _summary(names: Sequence[str], row_limit: int, trace: Trace, source: Path | None = None) -> Summary:
    by_report = {}
    for name in names:
        if missing := REPORTS[name].missing_options(trace):
            raise ProfilerError(how_to_record(missing, f"The report by {name}"))
        by_report[name] = REPORTS[name].gatherer().summarize(trace, source, row_limit)
    return Summary([gap if source is None else f"{source.name}: {gap}" for gap in trace.info.gaps], by_report)


class Reports:
    """Runs several reports on the same traces: `summarize` and `combine` each trace, and then call `sections`."""

    def __init__(self, names: Iterable[str], row_limit: int = -1) -> None:
        self.gaps: list[str] = []
        self.gatherers: dict[str, Gatherer] = {}
        self._row_limit = row_limit
        for name in names:
            if name not in REPORTS:
                raise ValueError(f"The report must be one of {', '.join(REPORTS)}, not {name!r}.")
            self.gatherers[name] = REPORTS[name].gatherer()
        self.summarize = partial(_summary, list(self.gatherers), row_limit)
        """Takes a trace and its file. It can be pickled, so that another process can call it."""

    def combine(self, summary: Summary) -> None:
        self.gaps += summary.gaps
        for name, gatherer in self.gatherers.items():
            gatherer.combine(summary.by_report[name])

    def sections(self, sort_by: str | None = None) -> list[Section]:
        gatherers = self.gatherers.values()
        return [section for gatherer in gatherers for section in gatherer.sections(sort_by, self._row_limit)]
