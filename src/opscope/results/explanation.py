"""The result of `explain()`."""

import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from opscope.analysis.account.latency import Latency
from opscope.analysis.account.lines import NO_LINE, Line
from opscope.analysis.causes.finding import Finding
from opscope.analysis.explain.explainer import Explainer
from opscope.analysis.explain.verdicts import HANG, OUT_OF_MEMORY
from opscope.formats.renderers import as_text
from opscope.formats.section import Column, Section
from opscope.formats.table import gap_lines, one_line
from opscope.pickling import public
from opscope.results import notebook
from opscope.results.endings import evidence_of
from opscope.results.lines import in_brief
from opscope.results.steps import stages_in_brief

NO_FINDINGS = "No findings. None of the known causes takes a large share of the steps' time."
_LINES_IN_TEXT = 5
_LEAST_SHARE_SHOWN = 0.005


def share_in_words(finding: Finding) -> str:
    return f"{finding.share:.0%} of the steps' time" if finding.share >= _LEAST_SHARE_SHOWN else ""


def saving_in_words(finding: Finding) -> str:
    if finding.cause in (HANG, OUT_OF_MEMORY):
        return ""
    if finding.saving is None:
        return "The profile cannot tell how much time this would save."
    if finding.saving < 0.01:
        return "This should save less than 1% of the run."
    return f"This should save about {finding.saving:.0%} of the run."


def _as_lines(text: str) -> str:
    return "".join(f"{one_line(line)}\n" for line in text.split("\n") if line)


@public
class Explanation(list[Finding]):
    """A list of `Finding` objects, the largest saving first. It is empty if no known cause applies.

    `str()` gives the text that `opscope explain` prints. `run` and `steps` are texts that describe the run and its
    steps, and `lines` has the 50 largest `Line` rows. For inference, `stages` has the rows of `report --by stage`.
    `hints` are sentences on how to record so that more can be found, and `gaps` says what a partial profile lacks.
    `ending` says how the job failed or where it stalled, unless a finding says so.
    """

    run = ""
    ending = ""
    _evidence = ""
    lines: Sequence[Line] = ()
    stages: Sequence[Latency] = ()
    _uses_device = False

    def __init__(self, explainer: Explainer, gaps: Iterable[str] = ()) -> None:
        super().__init__(found.finding for found in explainer.found())
        self.steps = ""
        if first := explainer.first:
            self.run = first.run
            self.steps = "\n".join([first.steps, *explainer.device_use]).strip()
            self.lines = first.lines
            self.stages = first.stages
        self.ending = explainer.verdicts.ending()
        self._evidence = "\n".join(map(as_text, evidence_of(explainer.verdicts)))
        self._uses_device = any(explainer.device_use)
        self.hints = list(explainer.hints)
        self.gaps = tuple(gaps)

    @property
    def findings(self) -> list[Finding]:
        """The findings as a plain list."""
        return list(self)

    def findings_as_text(self, limit: int | None = None) -> str:
        lines = [self.ending] if self.ending else []
        for number, finding in enumerate(self[:limit], 1):
            share = share_in_words(finding) and f", {share_in_words(finding)}"
            lines.append(f"{number}. {finding.cause}{share}: {finding.where}")
            lines += (
                f"   {text}" for text in (finding.detail, finding.advice, saving_in_words(finding)) if text
            )
        if not self and (self.steps or not (self.ending or self._evidence)):
            lines.append(NO_FINDINGS)
            lines += self._largest_part()
        return "".join(f"{one_line(line)}\n" for line in lines)

    def _largest_part(self) -> list[str]:
        known = [line for line in self.lines if line.where != NO_LINE]
        if not known or self._uses_device:
            return (
                ["The summary below says when the device is busy, and why it is idle."]
                if self._uses_device
                else []
            )
        return [f"The most time, {known[0].share:.0%} of the run, is at {known[0].where}."]

    def account_as_text(self) -> str:
        """Return where the time goes: the run by phase, its steps, and its top lines."""
        parts = (
            self._evidence,
            _as_lines(f"{self.run}\n{self.steps}"),
            stages_in_brief(self.stages),
            in_brief(list(self.lines[:_LINES_IN_TEXT])),
        )
        return "\n".join(filter(None, parts))

    def __str__(self) -> str:
        hints = "".join(f"Hint: {hint}\n" for hint in self.hints)
        return f"{self.findings_as_text()}\n{self.account_as_text()}{hints}{gap_lines(self.gaps)}".lstrip(
            "\n"
        )

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        columns = [
            Column(key, key.capitalize(), is_text=True) for key in ("cause", "share", "where", "advice")
        ]
        rows = [
            vars(finding)
            | {
                "share": share_in_words(finding),
                "advice": f"{finding.detail} {finding.advice} {saving_in_words(finding)}",
            }
            for finding in self
        ]
        findings = Section(
            name="findings", title="Findings", columns=columns, rows=rows, when_empty=NO_FINDINGS
        )
        remarks = "".join(f"Hint: {hint}\n" for hint in self.hints) + gap_lines(self.gaps)
        account = f"<pre>{html.escape(self.account_as_text())}</pre>"
        return (
            notebook.paragraphs(self.ending)
            + notebook.table(findings)
            + account
            + notebook.paragraphs(remarks)
        )

    def to_json(self) -> str:
        """Return a JSON object with the keys findings, ending, lines, stages, run, steps, hints and partial."""
        document = {
            "findings": [asdict(finding) for finding in self],
            "ending": self.ending,
            "lines": [asdict(line) for line in self.lines],
            "stages": [asdict(stage) for stage in self.stages],
            "run": self.run,
            "steps": self.steps,
            "hints": self.hints,
            "partial": self.gaps,
        }
        return json.dumps(document, indent=1) + "\n"
