"""The HTML report: the findings, every report that the profiles allow, and the charts. Its size is bounded."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.causes.explain import Explainer
from opscope.errors import ProfilerError
from opscope.formats.html import write_page
from opscope.formats.html.tables import as_bytes, page_text, table_of
from opscope.formats.section import Section
from opscope.results.charts import Charts, Data
from opscope.results.explanation import NO_FINDINGS, Explanation, share_in_words
from opscope.results.gatherers import AcrossRanks, SummedOps
from opscope.results.reports import JOB_REPORTS, REPORTS, Reports, how_to_record
from opscope.trace.trace import Trace
from opscope.units import format_count, format_time
from opscope.utils.files import StrPath

_BYTES_OF_PROFILES, _BYTES_OF_THE_JOB = 3_400_000, 500_000
_BYTES_OF_THE_LATEST_RANK = 600_000
"""Among many ranks, the one that may be the straggler gets more than its share."""
_LEAST_BYTES = 12_000
_MOST_REMARKS = 100


def _tables(sections: Sequence[tuple[str, Section]], most_bytes: float) -> list[Data]:
    """Each section comes with its report's name. What the short tables do not use goes to the long ones."""
    tables = {}
    for left, (report, section) in enumerate(sorted(sections, key=lambda pair: len(pair[1].rows))):
        tables[report] = table_of(section, most_bytes / (len(sections) - left))
        tables[report] |= {"report": report, "view": REPORTS[report].view or section.title}
        most_bytes -= len(as_bytes(tables[report]))
    return [tables[report] for report, _ in sections]


def _remarks(texts: Sequence[str]) -> list[str]:
    more = [f"and {len(texts) - _MOST_REMARKS:,} more"] if len(texts) > _MOST_REMARKS else []
    return [*map(page_text, texts[:_MOST_REMARKS]), *more]


class _Details:
    """The parts of the page that come from one trace."""

    def __init__(self, steps: Steps, asked_for: str | None, sort_by: str | None, row_limit: int) -> None:
        self._trace, self._charts = steps.timetable.trace, Charts(steps)
        self._sections: list[tuple[str, Section]] = []
        self._lacking: dict[str, str] = {}
        for name, report in REPORTS.items():
            if name in JOB_REPORTS or not (name == asked_for or report.is_on_page(self._trace)):
                continue
            if name != asked_for and (missing := report.missing_options(self._trace)):
                self._lacking[report.view] = how_to_record(missing)
                continue
            gathered = Reports([name])
            gathered.add(self._trace)
            self._sections += [(name, section) for section in gathered.sections(sort_by, row_limit)]

    def within(self, most_bytes: float) -> Data:
        tables = _tables(self._sections, 0.4 * most_bytes)
        charts = self._charts.within(min(most_bytes - len(as_bytes(tables)), 0.75 * most_bytes))
        return {"tables": tables, "lacking": self._lacking, **charts}


def _identity(trace: Trace, source: Path | None) -> Data:
    info = trace.info
    facts = {
        "Wall time": format_time((info.end_ns - info.start_ns) / 1000),
        "Events": format_count(len(trace)),
    }
    if info.host:
        facts["Host"] = page_text(info.host)
    file = page_text(source.name) if source else ""
    return {"rank": info.rank, "file": file, "facts": facts, "isFromJson": info.from_json}


class Page:
    def __init__(
        self, asked_for: str | None = None, profiles: int = 1, sort_by: str | None = None, row_limit: int = -1
    ) -> None:
        """`profiles` is how many will be added. They share the page's bytes."""
        self._asked_for, self._order = asked_for, (sort_by, row_limit)
        self._share = _BYTES_OF_PROFILES / profiles
        summed = asked_for if asked_for and isinstance(REPORTS[asked_for].gatherer(), SummedOps) else "op"
        self._of_all = Reports(
            [*JOB_REPORTS, summed] if profiles > 1 else [one for one in JOB_REPORTS if one == asked_for]
        )
        self._explainer = Explainer()
        self._profiles: list[tuple[Data, bytes]] = []
        self._latest: tuple[float, int, bytes] | None = None

    def add(self, trace: Trace, source: Path | None = None) -> None:
        steps = Steps(Timetable(trace))
        self._explainer.add_steps(steps)
        self._of_all.add(trace, source)
        waiting = self._explainer.stragglers.waiting_share(trace.info.rank)
        is_latest = self._share < _BYTES_OF_THE_LATEST_RANK and (
            self._latest is None or waiting < self._latest[0]
        )
        packed = b"null"
        if self._share >= _LEAST_BYTES or is_latest:
            details = _Details(steps, self._asked_for, *self._order)
            if self._share >= _LEAST_BYTES:
                packed = as_bytes(details.within(self._share))
            if is_latest:
                self._latest = (
                    waiting,
                    len(self._profiles),
                    as_bytes(details.within(_BYTES_OF_THE_LATEST_RANK)),
                )
        self._profiles.append((_identity(trace, source), packed))

    def set_gaps(self, gaps: list[str]) -> None:
        """In place of the profiles' own, for a caller who knows of more."""
        self._of_all.gaps = gaps

    def _findings(self) -> Data:
        explanation = Explanation(self._explainer)
        listed = [
            {
                "cause": one.cause,
                "where": page_text(one.where),
                "detail": page_text(one.detail),
                "advice": one.advice,
                "share": one.share,
                "shareInWords": share_in_words(one),
                "rank": self._explainer.rank_of(one),
            }
            for one in explanation
        ]
        return {
            "listed": listed,
            "whenEmpty": NO_FINDINGS,
            "hints": explanation.hints,
            "steps": page_text(explanation.steps),
        }

    def _ordered_profiles(self) -> list[Data]:
        """Stragglers first."""
        late, found = [one.rank for one in self._explainer.stragglers.found()], []
        for at, (identity, packed) in enumerate(self._profiles):
            packed = self._latest[2] if self._latest and self._latest[1] == at else packed
            found.append(
                identity | {"isStraggler": identity["rank"] in late, "details": msgspec.Raw(packed)}
            )
        return sorted(found, key=lambda one: late.index(one["rank"]) if one["isStraggler"] else len(late))

    def write(self, path: StrPath, title: str, notes: Sequence[str] = ()) -> None:
        of_all = [
            (
                name,
                section
                if isinstance(gatherer, AcrossRanks)
                else replace(section, name="all_ops", title="Ops of all profiles"),
            )
            for name, gatherer in self._of_all.gatherers.items()
            for section in gatherer.sections(*self._order)
        ]
        if self._asked_for in JOB_REPORTS and self._asked_for not in dict(of_all):
            raise ProfilerError(f"no profile has a {self._asked_for} to report")
        data = {
            "gaps": _remarks(self._of_all.gaps),
            "notes": _remarks(notes),
            "findings": self._findings(),
            "tables": _tables(of_all, _BYTES_OF_THE_JOB),
            "profiles": self._ordered_profiles(),
            "opensAt": None if self._asked_for == "op" else self._asked_for,
        }
        write_page(path, title, data)
