"""What `explain()` returns."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from opscope.analysis.causes.explain import Explainer
from opscope.analysis.causes.finding import Finding
from opscope.formats.table import gap_lines, one_line
from opscope.pickling import public

NO_FINDINGS = "No findings: none of the known causes takes much of a step."


def share_in_words(finding: Finding) -> str:
    return f"{finding.share:.0%} of the steps' time" if finding.share else ""


@public
class Explanation(list[Finding]):
    """The findings, the dearest first. A healthy job has none."""

    def __init__(self, explainer: Explainer, gaps: Iterable[str] = ()) -> None:
        super().__init__(explainer.findings())
        self.steps = explainer.steps_in_words
        self.hints = list(explainer.hints)
        """What would let it see more."""
        self.gaps = tuple(gaps)

    @property
    def findings(self) -> list[Finding]:
        return list(self)

    def findings_as_text(self, limit: int | None = None) -> str:
        lines = []
        for number, finding in enumerate(self[:limit], 1):
            share = share_in_words(finding) and f", {share_in_words(finding)}"
            lines.append(f"{number}. {finding.cause}{share}: {finding.where}")
            lines += (f"   {text}" for text in (finding.detail, finding.advice) if text)
        return "".join(f"{one_line(line)}\n" for line in lines)

    def __str__(self) -> str:
        steps = "".join(f"{one_line(line)}\n" for line in self.steps.splitlines())
        hints = f"To see more: {'; '.join(self.hints)}.\n" if self.hints else ""
        found = self.findings_as_text() or f"{NO_FINDINGS}\n"
        return f"{found}\n{steps}{hints}{gap_lines(self.gaps)}"

    def to_json(self) -> str:
        findings = [asdict(finding) for finding in self]
        document = {"findings": findings, "steps": self.steps, "hints": self.hints, "partial": self.gaps}
        return json.dumps(document, indent=1) + "\n"
