"""Every report, declared once. `--by`, `Profile.report` and the HTML page take them from here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from opscope.analysis.averages import Grouping
from opscope.analysis.memory import has_history
from opscope.errors import ProfilerError
from opscope.formats.section import Section
from opscope.results.gatherers import AcrossRanks, EachProfile, Gatherer, SummedOps
from opscope.results.memory import peak_section, role_section
from opscope.results.modules import by_module, class_section
from opscope.trace.trace import Trace

_STACK_DEPTH = 5


@dataclass(frozen=True)
class Report:
    gatherer: Callable[[], Gatherer]
    needs: tuple[str, ...] = ()
    """The options that a profile must have been recorded with."""
    is_on_page: Callable[[Trace], bool] = lambda trace: True
    """Whether the page shows it unasked, given that its needs are met."""
    beside: tuple[str, ...] = ()
    """The reports that people are shown after it."""

    def missing_options(self, trace: Trace) -> list[str]:
        return [option for option in self.needs if not getattr(trace.info, option)]


def _only_on_request(trace: Trace) -> bool:
    return False


REPORTS = {
    "op": Report(lambda: SummedOps(Grouping())),
    "shape": Report(
        lambda: SummedOps(Grouping(by_shape=True)), needs=("record_shapes",), is_on_page=_only_on_request
    ),
    "stack": Report(
        lambda: SummedOps(Grouping.of(by_shape=False, stack_depth=_STACK_DEPTH, by_overload=False)),
        needs=("with_stack",),
        is_on_page=_only_on_request,
    ),
    "module": Report(lambda: EachProfile(lambda trace: by_module(trace).section()), needs=("with_stack",)),
    "class": Report(lambda: EachProfile(class_section), needs=("with_stack",)),
    "memory": Report(
        lambda: EachProfile(role_section),
        is_on_page=_only_on_request,
        beside=("peak",),
    ),
    "peak": Report(lambda: EachProfile(peak_section), is_on_page=has_history),
    "rank": Report(AcrossRanks, is_on_page=_only_on_request),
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
