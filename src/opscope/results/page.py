"""Gathers the data of the HTML report, within a limit on its size: the findings, the tables and the charts."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from opscope.analysis.account.steps import Steps
from opscope.analysis.charts.flame import flames_of
from opscope.analysis.explain.digest import Digest, digests_of
from opscope.analysis.explain.explainer import Explainer
from opscope.errors import ProfilerError
from opscope.formats.html import as_html
from opscope.formats.html.tables import as_bytes, page_text, table_of
from opscope.formats.section import Section
from opscope.results.charts import EVENTS_WORTH_THREADS, Charts, Data
from opscope.results.gatherers import AcrossRanks, SummedOps
from opscope.results.page_findings import Origin, findings_data
from opscope.results.reports import JOB_REPORTS, REPORTS, Reports, Summary, how_to_record
from opscope.trace.trace import Trace
from opscope.units import format_count, format_time
from opscope.utils.files import StrPath, replacing
from opscope.utils.threads import results_of

_BYTES_OF_PROFILES = 3_400_000
_BYTES_OF_A_SINGLE_PROFILE = 4_300_000
_BYTES_OF_THE_JOB = 500_000
_BYTES_OF_THE_LATEST_RANK = 600_000
"""The rank that waits least may be the straggler, so it gets this much however many ranks there are."""
_LEAST_BYTES = 12_000
_MOST_REMARKS = 100
_MOST_DEVICES = 8
_Tasks = dict[str, Callable[[], Any]]


def _tables(sections: Sequence[tuple[str, Section]], most_bytes: float) -> list[Data]:
    """Turn pairs of report name and section into tables. The long tables get the bytes that the short leave."""
    tables = {}
    for done, (report, section) in enumerate(sorted(sections, key=lambda pair: len(pair[1].rows))):
        tables[report] = table_of(section, most_bytes / (len(sections) - done))
        tables[report] |= {"report": report, "view": REPORTS[report].view or section.title}
        most_bytes -= len(as_bytes(tables[report]))
    return [tables[report] for report, _ in sections]


def _remarks(texts: Sequence[str]) -> list[str]:
    more = [f"Another {len(texts) - _MOST_REMARKS:,} are not shown."] if len(texts) > _MOST_REMARKS else []
    return [*map(page_text, texts[:_MOST_REMARKS]), *more]


def _run(tasks: _Tasks) -> dict[str, Any]:
    return {name: task() for name, task in tasks.items()}


class _Details:
    """The parts of the page that come from one trace."""

    def __init__(self, trace: Trace, asked_for: str | None, sort_by: str | None, row_limit: int) -> None:
        self._trace = trace
        self._order = (sort_by, row_limit)
        self._lacking: dict[str, str] = {}
        names = []
        for name, report in REPORTS.items():
            if name in JOB_REPORTS or not (name == asked_for or report.is_on_page(trace)):
                continue
            if name != asked_for and (missing := report.missing_options(trace)):
                self._lacking[report.view] = how_to_record(missing)
            else:
                names.append(name)
        steps = Steps.of(trace)
        of_account: _Tasks = {"digests": partial(digests_of, trace, with_evidence=True)}
        others: _Tasks = {}
        (others if len(trace.calls) else of_account)["flames"] = partial(flames_of, steps)
        for name in names:
            (of_account if REPORTS[name].reads_account else others)[name] = partial(self._sections_of, name)
        # What reads the account runs in one thread, so that the account is made once.
        # The last report, of memory, is the largest of the others. It starts first, so that all end together.
        groups = [of_account, *({name: task} for name, task in reversed(others.items()))]
        results = results_of([partial(_run, group) for group in groups], len(trace) > EVENTS_WORTH_THREADS)
        made = ChainMap(*results)
        self.digests: list[Digest] = made["digests"]
        steps_of_findings = {found.evidence.step for digest in self.digests for found in digest.findings}
        self._charts = Charts(steps, made["flames"], steps_of_findings)
        self._sections = [(name, section) for name in names for section in made[name]]

    def _sections_of(self, name: str) -> list[Section]:
        sort_by, row_limit = self._order
        gathered = Reports([name], row_limit)
        gathered.combine(gathered.summarize(self._trace))
        return gathered.sections(sort_by)

    def within(self, most_bytes: float) -> Data:
        tables = _tables(self._sections, 0.3 * most_bytes)
        first = self.digests[0]
        sentences = [first.run, first.steps, *(digest.device_use for digest in self.digests[:_MOST_DEVICES])]
        summary = page_text("\n".join(filter(None, sentences)))
        charts = self._charts.within(most_bytes - len(as_bytes([tables, summary])))
        return {"tables": tables, "lacking": self._lacking, "summary": summary, **charts}


def _identity(trace: Trace, source: Path | None) -> Data:
    info = trace.info
    facts = {
        "Wall time": format_time((info.end_ns - info.start_ns) / 1000),
        "Events": format_count(len(trace)),
    }
    if info.host:
        facts["Host"] = page_text(info.host)
    file = page_text(source.name) if source else ""
    return {
        "rank": info.rank,
        "file": file,
        "facts": facts,
        "isFromJson": info.from_json,
        "hasOnlyStatus": info.status is not None and not len(trace),
    }


class _Summary(NamedTuple):
    origin: Origin
    identity: Data
    details: bytes
    digests: list[Digest]
    of_all: Summary


@dataclass(frozen=True)
class _Summarizer:
    """Reduces a trace to its part of the page. It can be pickled, so that another process can call it."""

    asked_for: str | None
    sort_by: str | None
    row_limit: int
    most_bytes: float
    for_all: Callable[[Trace, Path | None], Summary]

    def __call__(self, trace: Trace, source: Path | None = None) -> _Summary:
        if self.most_bytes >= _LEAST_BYTES:
            parts = _Details(trace, self.asked_for, self.sort_by, self.row_limit)
            digests = parts.digests
            details = as_bytes(parts.within(self.most_bytes))
        else:
            digests = digests_of(trace, with_evidence=True)
            details = b"null"
        info = trace.info
        origin = Origin(
            source, info.rank, info.context.sources + (info.status.sources if info.status else ())
        )
        return _Summary(origin, _identity(trace, source), details, digests, self.for_all(trace, source))


class Page:
    def __init__(
        self,
        asked_for: str | None = None,
        profiles: int = 1,
        sort_by: str | None = None,
        row_limit: int = -1,
        with_source: bool = True,
    ) -> None:
        """Start a page for this number of `profiles`, which share its bytes equally."""
        self._asked_for = asked_for
        self._order = (sort_by, row_limit)
        summed = asked_for if asked_for and isinstance(REPORTS[asked_for].gatherer(), SummedOps) else "op"
        self._of_all = Reports(
            [*JOB_REPORTS, summed] if profiles > 1 else [name for name in JOB_REPORTS if name == asked_for]
        )
        self._explainer = Explainer(has_all_files=profiles > 1)
        self._with_source = with_source
        self._origins: list[Origin] = []
        self._profiles: list[tuple[Data, bytes]] = []
        share = _BYTES_OF_PROFILES / profiles if profiles > 1 else _BYTES_OF_A_SINGLE_PROFILE
        self.summarize = _Summarizer(asked_for, sort_by, row_limit, share, self._of_all.summarize)
        self.summarize_in_full = replace(self.summarize, most_bytes=_BYTES_OF_THE_LATEST_RANK)

    def combine(self, summary: _Summary) -> None:
        self._explainer.combine(summary.digests, summary.identity["file"])
        self._of_all.combine(summary.of_all)
        self._origins.append(summary.origin)
        self._profiles.append((summary.identity, summary.details))

    def wants_more_of(self) -> Path | None:
        """Return the file that is most to blame, if its share of the page is small. Call this last."""
        if self.summarize.most_bytes >= _BYTES_OF_THE_LATEST_RANK:
            return None
        if stops := self._explainer.verdicts.found():
            return self._origins[stops[0].file or 0].path
        rank = self._explainer.stragglers.least_waiting_rank()
        return next((origin for origin in self._origins if origin.rank == rank), self._origins[0]).path

    def add_more(self, source: Path, summary: _Summary | None) -> None:
        """Take in the result of `summarize_in_full`, unless the file could not be read a second time."""
        if summary is not None:
            position = [origin.path for origin in self._origins].index(source)
            self._profiles[position] = (summary.identity, summary.details)

    def set_gaps(self, gaps: list[str]) -> None:
        """Replace the profiles' own list of what is missing. A command also knows about missing files."""
        self._of_all.gaps = gaps

    def _ordered_profiles(self) -> list[Data]:
        """Return the data of each profile, with the stragglers first."""
        late = [straggler.rank for straggler in self._explainer.stragglers.found()]
        rows = []
        for position, (identity, packed) in enumerate(self._profiles):
            rows.append(
                identity
                | {
                    "position": position,
                    "isStraggler": identity["rank"] in late,
                    "details": msgspec.Raw(packed),
                }
            )
        return sorted(rows, key=lambda row: late.index(row["rank"]) if row["isStraggler"] else len(late))

    def write(self, path: StrPath, title: str, notes: Sequence[str] = ()) -> None:
        text = self.as_text(title, notes)
        with replacing(path) as file:
            file.write(text.encode(errors="replace"))

    def as_text(self, title: str, notes: Sequence[str] = ()) -> str:
        of_all = []
        for name, gatherer in self._of_all.gatherers.items():
            for section in gatherer.sections(*self._order):
                if not isinstance(gatherer, AcrossRanks):
                    section = replace(section, name="all_ops", title="Ops of all profiles")
                of_all.append((name, section))
        if self._asked_for in JOB_REPORTS and self._asked_for not in dict(of_all):
            raise ProfilerError(f"No profile has a {self._asked_for} to report. Choose another report.")
        data = {
            "gaps": _remarks(self._of_all.gaps),
            "notes": _remarks(notes),
            "findings": findings_data(self._explainer, self._origins, self._with_source),
            "tables": _tables(of_all, _BYTES_OF_THE_JOB),
            "profiles": self._ordered_profiles(),
            "opensAt": None if self._asked_for == "op" else self._asked_for,
        }
        return as_html(title, data)


def page_of(trace: Trace, with_source: bool) -> Page:
    page = Page(with_source=with_source)
    page.combine(page.summarize(trace))
    return page
