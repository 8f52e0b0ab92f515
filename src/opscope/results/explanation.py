"""The result of `explain()`."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from opscope.analysis.causes.finding import Finding
from opscope.analysis.explain.explainer import Explainer
from opscope.formats.table import gap_lines, one_line
from opscope.pickling import public

NO_FINDINGS = "No findings. None of the known causes takes a large share of the steps' time."


def share_in_words(finding: Finding) -> str:
    return f"{finding.share:.0%} of the steps' time" if finding.share else ""


@public
class Explanation(list[Finding]):
    """A list of `Finding` objects, the most expensive first. It is empty if no known cause applies.

    `str()` gives the text that `opscope explain` prints. `steps` is a text that describes the steps, `hints` are
    sentences on how to record so that more can be found, and `gaps` says what a partial profile lacks.
    """

    def __init__(self, explainer: Explainer, gaps: Iterable[str] = ()) -> None:
        super().__init__(explainer.findings())
        self.steps = explainer.steps_in_words
        self.hints = list(explainer.hints)
        self.gaps = tuple(gaps)

    @property
    def findings(self) -> list[Finding]:
        """The findings as a plain list."""
        return list(self)

    def findings_as_text(self, limit: int | None = None) -> str:
        lines = []
        for number, finding in enumerate(self[:limit], 1):
            share = f", {share_in_words(finding)}" if finding.share else ""
            lines.append(f"{number}. {finding.cause}{share}: {finding.where}")
            lines += (f"   {text}" for text in (finding.detail, finding.advice) if text)
        return "".join(f"{one_line(line)}\n" for line in lines)

    def __str__(self) -> str:
        steps = "".join(f"{one_line(line)}\n" for line in self.steps.splitlines())
        hints = "".join(f"Hint: {hint}\n" for hint in self.hints)
        findings = self.findings_as_text() or f"{NO_FINDINGS}\n"
        return f"{findings}\n{steps}{hints}{gap_lines(self.gaps)}"

    def to_json(self) -> str:
        """Return a JSON object with the keys "findings", "steps", "hints" and "partial"."""
        findings = [asdict(finding) for finding in self]
        document = {"findings": findings, "steps": self.steps, "hints": self.hints, "partial": self.gaps}
        return json.dumps(document, indent=1) + "\n"
