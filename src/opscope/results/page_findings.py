"""The findings on the page, each with its evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from opscope.analysis.causes.cause import Found
from opscope.analysis.evidence import Breakdown
from opscope.analysis.explain.explainer import Explainer
from opscope.analysis.explain.verdicts import HANG, OUT_OF_MEMORY
from opscope.formats.html.tables import page_text, table_of
from opscope.formats.section import Column, Section
from opscope.results.charts import Data
from opscope.results.endings import evidence_of
from opscope.results.explanation import NO_FINDINGS, Explanation, saving_in_words, share_in_words
from opscope.results.source_lines import excerpt_for
from opscope.trace.context import SourceFile
from opscope.units import format_fraction, format_memory, format_time

_BYTES_OF_A_TABLE = 6000


class Origin(NamedTuple):
    """One profile of the page."""

    path: Path | None
    rank: int | None
    sources: Sequence[SourceFile]


def _signed_time(time_ns: float) -> str:
    return ("-" if time_ns < 0 else "") + format_time(abs(time_ns) / 1000)


_AMOUNTS = {
    "ns": Column("amount", "Time", _signed_time, has_bars=True),
    "bytes": Column("amount", "Size", lambda size: format_memory(round(size)), has_bars=True),
    "share": Column("amount", "Share", format_fraction, has_bars=True),
}


def _section(breakdown: Breakdown) -> Section:
    amount = _AMOUNTS[breakdown.unit]
    columns = [
        Column("where", "Where", is_text=True),
        Column("what", "Mostly", is_text=True, is_optional=True),
        amount,
    ]
    rows = [part._asdict() for part in breakdown.parts]
    total = sum(part.amount for part in breakdown.parts)
    conclusion = f"In all, {amount.show(total)}"
    if (whole := breakdown.whole) and breakdown.unit != "share":
        columns.append(Column("share", "Share", format_fraction))
        rows = [row | {"share": row["amount"] / whole} for row in rows]
        conclusion += f" of {amount.show(whole)}, or {format_fraction(total / whole)}"
    return Section(
        name="evidence", title=breakdown.title, columns=columns, rows=rows, conclusion=f"{conclusion}."
    )


def _file_of(found: Found, origins: Sequence[Origin]) -> int | None:
    if found.file is not None or found.rank is None:
        return found.file
    return next((file for file, origin in enumerate(origins) if origin.rank == found.rank), None)


def _source(found: Found, origin: Origin) -> Data | None:
    excerpt = excerpt_for(f"{found.finding.where} {found.finding.detail}", origin.sources, origin.path)
    if excerpt is None:
        return None
    lines = list(map(page_text, excerpt.lines))
    return {
        "file": page_text(excerpt.file),
        "line": excerpt.line,
        "firstLine": excerpt.first_line,
        "lines": lines,
    }


def _listed(found: Found, explainer: Explainer, origins: Sequence[Origin], with_source: bool) -> Data:
    finding = found.finding
    evidence = found.evidence
    file = _file_of(found, origins)
    sections = list(map(_section, evidence.breakdowns))
    if finding.cause in (HANG, OUT_OF_MEMORY):
        sections += evidence_of(explainer.verdicts, has_room=True)
    return {
        "cause": finding.cause,
        "where": page_text(finding.where),
        "detail": page_text(finding.detail),
        "advice": page_text(f"{finding.advice} {saving_in_words(finding)}".strip()),
        "share": finding.share,
        "shareInWords": share_in_words(finding),
        "file": file,
        "tables": [table_of(section, _BYTES_OF_A_TABLE) for section in sections],
        "source": _source(found, origins[file]) if with_source and file is not None else None,
        "step": evidence.step,
        "moments": [(start / 1000, end / 1000) for start, end in evidence.moments],
        "growth": [(time / 1000, size) for time, size in evidence.growth],
    }


def findings_data(explainer: Explainer, origins: Sequence[Origin], with_source: bool) -> Data:
    explanation = Explanation(explainer)
    return {
        "listed": [_listed(found, explainer, origins, with_source) for found in explainer.found()],
        "whenEmpty": NO_FINDINGS,
        "ending": page_text(explanation.ending),
        "hints": explanation.hints,
    }
