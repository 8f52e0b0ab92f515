"""The HTML report: every report that the profiles allow, and the charts. It holds only aggregates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opscope.analysis.flame import flame_nodes
from opscope.analysis.memory import MemoryHistory, has_history
from opscope.files import StrPath
from opscope.formats.html import shortened, write_page
from opscope.formats.section import Section
from opscope.results.averages import Averages, default_order
from opscope.results.gatherers import EachProfile
from opscope.results.ranks import Ranks
from opscope.results.reports import JOB_REPORTS, REPORTS, Reports
from opscope.trace.trace import Trace
from opscope.units import format_count, format_time

_MAX_FLAME_NODES, _MAX_MEMORY_POINTS = 3000, 1000


def _is_of_one_profile(name: str) -> bool:
    return isinstance(REPORTS[name].gatherer(), EachProfile)


def _charts(trace: Trace) -> dict[str, Any]:
    charts: dict[str, Any] = {"wall": (trace.info.end_ns - trace.info.start_ns) / 1000}
    charts["flame"] = [
        [parent, shortened(name), round(time, 3), calls]
        for parent, name, time, calls in flame_nodes(trace, _MAX_FLAME_NODES)
    ]
    if has_history(trace):
        memory = MemoryHistory(trace)
        times, by_role = memory.timeline(_MAX_MEMORY_POINTS)
        charts["memory"] = {
            "times": times.tolist(),
            "roles": {role: sizes.tolist() for role, sizes in by_role.items()},
            "peaks": memory.peak_by_role(),
            "peak": memory.peak,
        }
    return charts


def _shown_for(trace: Trace, asked_for: str | None) -> list[str]:
    """The one asked for comes last, so that it replaces any other section of its name."""
    names = [
        name for name, one in REPORTS.items() if not one.missing_options(trace) and one.is_on_page(trace)
    ]
    return names if asked_for is None or asked_for in names else [*names, asked_for]


def details_of(trace: Trace, asked_for: str | None = None) -> dict[str, Any]:
    """The parts of the page that come from one trace."""
    reports = Reports(name for name in _shown_for(trace, asked_for) if _is_of_one_profile(name))
    reports.add(trace)
    return {
        "events": len(trace),
        "rank": trace.info.rank,
        "charts": _charts(trace),
        "sections": reports.sections(),
    }


def _write(
    path: StrPath,
    title: str,
    of_all: list[Section],
    details: dict[str, Any],
    is_job: bool,
    gaps: Sequence[str],
    notes: Sequence[str] = (),
) -> None:
    facts = {"Wall time": format_time(details["charts"]["wall"]), "Events": format_count(details["events"])}
    if is_job:
        facts["Details from"] = "the first profile" if details["rank"] is None else f"rank {details['rank']}"
    if gaps:
        facts["Partial profile"] = "; ".join(gaps)
    if notes:
        facts["Note"] = "; ".join(notes)
    by_name = {section.name: section for section in (*of_all, *details["sections"])}
    write_page(path, title, facts, list(by_name.values()), details["charts"])


class Page:
    """Of several traces, the first gives the charts and the reports that describe one profile."""

    def __init__(self, asked_for: str | None = None, is_job: bool = False) -> None:
        self._asked_for, self._is_job = asked_for, is_job
        self._details: dict[str, Any] = {}
        self._of_all = Reports([])

    def add(self, trace: Trace, source: Path | None = None) -> None:
        if not self._details:
            self._details = details_of(trace, self._asked_for)
            names = [name for name in _shown_for(trace, self._asked_for) if not _is_of_one_profile(name)]
            self._of_all = Reports([*names, *JOB_REPORTS] if self._is_job else names)
        self._of_all.add(trace, source)

    def set_gaps(self, gaps: list[str]) -> None:
        """In place of the profiles' own, for a caller who knows of more."""
        self._of_all.gaps = gaps

    def write(self, path: StrPath, title: str, sort_by: str | None = None, notes: Sequence[str] = ()) -> None:
        _write(
            path, title, self._of_all.sections(sort_by), self._details, self._is_job, self._of_all.gaps, notes
        )


def write_report(
    path: StrPath, title: str, rows: Averages, details: dict[str, Any], ranks: Ranks | None = None
) -> None:
    """The page from rows and ranks that the caller has gathered."""
    sections = [rows.section(default_order(rows))]
    if ranks:
        sections.append(ranks.section())
    _write(path, title, sections, details, bool(ranks), rows.gaps)
