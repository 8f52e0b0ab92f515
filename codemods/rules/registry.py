"""What a rule is."""

from collections.abc import Callable
from typing import NamedTuple

from codemods.decisions.survey import Survey
from codemods.editing.cpp import CppFile
from codemods.editing.plan import Plan
from codemods.editing.spelling import Spelling
from codemods.source import Source


class Rewriter:
    """A Python rule at work on one source tree. Each step is taken for every file before the next begins."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.flow = survey.flow

    def inspect(self, source: Source) -> None:
        """Notes in the survey what a file that values are followed through needs of its profilers.

        This runs even if the rule is switched off, since the other rules' safety rests on it.
        """

    def rewrite(self, plan: Plan, spelling: Spelling, source: Source) -> None:
        """Adds edits and findings, now that each profiler has its target."""

    def review(self, plan: Plan, source: Source) -> None:
        """Adds findings that follow from all the edits."""


class Rule(NamedTuple):
    summary: str
    before: str
    after: str
    """`--explain` and MIGRATION.md show this example, and a test runs it."""
    language: str = "python"
    name: str = ""
    triggers: tuple[str, ...] = ()
    """A file is parsed if its text has all the words of one of these."""
    follows_values: bool = True
    """Whether the rule needs to know what the expressions of such a file hold, or only what its names mean."""
    rewriter: type[Rewriter] = Rewriter
    rewrite_cpp: Callable[[CppFile], None] | None = None


REGISTERED: list[Rule] = []


def register(rule: Rule) -> None:
    REGISTERED.append(rule)
