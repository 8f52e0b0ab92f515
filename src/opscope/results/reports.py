"""Every report, declared once. `--by`, `Profile.report` and the HTML page take them from here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opscope.analysis.allocations.history import has_history
from opscope.analysis.ops.averages import Grouping
from opscope.errors import ProfilerError
from opscope.formats.section import Section
from opscope.results.devices import by_device, by_idle_cause, by_kernel
from opscope.results.gatherers import AcrossRanks, EachProfile, Gatherer, SummedOps
from opscope.results.memory import peak_section, role_section
from opscope.results.modules import by_module, class_section
from opscope.results.steps import by_function, by_step
from opscope.trace.trace import Trace

_STACK_DEPTH = 5
_FLAGS = {
    "record_shapes": "--shapes",
    "profile_memory": "--memory",
    "with_stack": "--stack",
    "with_flops": "--flops",
}


@dataclass(frozen=True)
class Report:
    gatherer: Callable[[], Gatherer]
    needs: tuple[str, ...] = ()
    """The options that a profile must have been recorded with."""
    is_on_page: Callable[[Trace], bool] = lambda trace: True
    """Whether the page shows it unasked, given that its needs are met."""
    beside: tuple[str, ...] = ()
    """The reports that people are shown after it."""
    view: str = ""
    """The part of the page that it is in. By default it is one of its own."""

    def missing_options(self, trace: Trace) -> list[str]:
        return [option for option in self.needs if not getattr(trace.info, option)]


def how_to_record(options: list[str]) -> str:
    keywords, flags = ", ".join(f"{one}=True" for one in options), " ".join(_FLAGS[one] for one in options)
    return f"This needs a profile recorded with {keywords}, or by opscope run {flags}."


def _only_on_request(trace: Trace) -> bool:
    return False


def _each(rows_of: Callable[[Trace], Any], takes_limit: bool = True) -> Callable[[], Gatherer]:
    return lambda: EachProfile(lambda trace: rows_of(trace).section(), takes_limit)


_BY_STACK = Grouping.of(by_shape=False, stack_depth=_STACK_DEPTH, by_overload=False)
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
    "step": Report(_each(by_step), view="Steps"),
    "python": Report(_each(by_function), needs=("with_stack",), view="Python"),
    "device": Report(
        _each(by_device, takes_limit=False), beside=("idle", "kernel-class", "kernel"), view="Devices"
    ),
    "kernel": Report(_each(by_kernel), view="Devices"),
    "kernel-class": Report(_each(partial(by_kernel, by_class=True)), view="Devices"),
    "idle": Report(_each(by_idle_cause), view="Devices"),
    "module": Report(_each(by_module, takes_limit=False), needs=("with_stack",), view="Modules"),
    "class": Report(lambda: EachProfile(class_section), needs=("with_stack",), view="Modules"),
    "memory": Report(
        lambda: EachProfile(role_section), is_on_page=_only_on_request, beside=("peak",), view="Memory"
    ),
    "peak": Report(lambda: EachProfile(peak_section), is_on_page=has_history, view="Memory"),
    "rank": Report(AcrossRanks, view="Ranks"),
}
JOB_REPORTS = ("rank",)
"""Those that people are shown whenever several files are read."""


class Reports:
    """Some reports, being gathered."""

    def __init__(self, names: Iterable[str]) -> None:
        self.gaps: list[str] = []
        self.gatherers: dict[str, Gatherer] = {}
        for name in names:
            if name not in REPORTS:
                raise ValueError(f"the report must be one of {', '.join(REPORTS)}, not {name!r}")
            self.gatherers[name] = REPORTS[name].gatherer()

    def add(self, trace: Trace, source: Path | None = None) -> None:
        self.gaps += (gap if source is None else f"{source.name}: {gap}" for gap in trace.info.gaps)
        for name, gatherer in self.gatherers.items():
            if missing := REPORTS[name].missing_options(trace):
                options = ", ".join(f"{option}=True" for option in missing)
                raise ProfilerError(f"the report by {name} needs a profile recorded with {options}")
            gatherer.add(trace, source)

    def sections(self, sort_by: str | None = None, row_limit: int = -1) -> list[Section]:
        return [section for one in self.gatherers.values() for section in one.sections(sort_by, row_limit)]
