"""The edits and findings for a project, and how edits become new text.

Only the spans that change are touched. A structural edit parses just its own span with libcst.
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from packaging.version import Version

from codemods.decisions.outcomes import Outcomes
from codemods.decisions.survey import Survey
from codemods.decisions.targets import Target, Targets
from codemods.findings import Finding, Status, unchanged
from codemods.source import Source, lost_comments
from codemods.source.syntax import StringField

_NEEDS_NO_PARENTHESES = (
    *(ast.stmt, ast.keyword, ast.Call, StringField, ast.Lambda, ast.IfExp, ast.BoolOp),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict),
    *(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.comprehension),
)
_TAKE_A_CONDITIONAL = (
    ast.Assign
    | ast.AugAssign
    | ast.Return
    | ast.keyword
    | StringField
    | ast.Lambda
    | ast.List
    | ast.Tuple
    | ast.Dict
    | ast.GeneratorExp
    | ast.ListComp
    | ast.SetComp
)


class Edit(NamedTuple):
    start: int
    end: int
    change: Callable[[str], str]
    """Gets the span's text with the edits inside it already made."""


def apply_edits(text: str, edits: list[Edit]) -> str:
    pending = sorted(edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end))[::-1]

    def rewritten(start: int, end: int, inclusive: bool) -> str:
        pieces = []
        while pending and (pending[-1].start < end or (inclusive and pending[-1].start == end)):
            edit = pending.pop()
            assert start <= edit.start and edit.end <= end, "edits overlap"
            pieces += [text[start : edit.start], edit.change(rewritten(edit.start, edit.end, False))]
            start = edit.end
        return "".join(pieces) + text[start:end]

    return rewritten(0, len(text), True)


class Plan:
    def __init__(self, survey: Survey, targets: Targets) -> None:
        self.survey = survey
        self.targets = targets
        self.project, self.references, self.flow = survey.project, survey.references, survey.flow
        self.options = survey.options
        self.why_kept = survey.why_kept
        self.outcomes = Outcomes(survey)
        self.edits: dict[Source, list[Edit]] = defaultdict(list)
        self.respelled: dict[Source, set[ast.Name]] = defaultdict(set)
        """Uses of names that the edits remove, so that their imports may be needless."""
        self.findings: set[Finding] = set()
        self.torch_needed: dict[Source, Version] = defaultdict(lambda: Version("0"))

    def require(self, source: Source, torch: str) -> None:
        """Notes that an edit writes what came in this release."""
        self.torch_needed[source] = max(self.torch_needed[source], Version(torch))

    def report(self, source: Source, node: Any, rule: str, status: Status, message: str) -> None:
        if rule not in self.options.skipped_rules:
            start = source.span(node)[0]
            cell, line = source.file.locate(node.lineno)
            column = source.file.margin(node.lineno) + start - source.line_start(start) + 1
            self.findings.add(Finding(source.path, cell, line, column, rule, status, message))

    def report_unless_kept(
        self, source: Source, node: ast.AST, rule: str, message: str, raises: bool = False
    ) -> None:
        """A use that is left for a person. One that `raises` may have a fallback that catches it."""
        kept = self.why_kept(source, node, rule, fails_today=raises)
        if kept:
            self.report(source, node, rule, Status.KEPT, f"{unchanged('This code', kept.value)} {message}")
        else:
            self.report(source, node, rule, Status.MANUAL, message)

    def report_differences(self, source: Source, rule: str) -> None:
        """An old profiler that is left for a person has a finding of its own."""
        options = self.survey.options_at(source)
        for (node, difference), sites in self.survey.differences[source].items():
            is_past = difference.changed_in and options.requires_at_least(difference.changed_in)
            targets = set(map(self.targets.of, sites))
            if difference.rule != rule:
                continue
            problem = difference.reason[0].upper() + difference.reason[1:]
            if Target.TODAYS in targets and not is_past:
                self.report_unless_kept(source, node, rule, f"{problem}. {difference.advice}")
            elif Target.SHIM in targets and not difference.only_on_torch:
                self.report(source, node, rule, Status.SHIMMED, f"{problem}. The shim keeps this working.")

    def change(self, source: Source, node: Any, change: Callable[[str], str]) -> None:
        """Comments that the change would drop are kept, in parentheses around the new expression."""

        def keeping_comments(old: str) -> str:
            new = change(old)
            lost = lost_comments(old, new)
            if not lost:
                return new
            line = source.line(node.lineno)
            next_line = source.newline + line[: len(line) - len(line.lstrip())]
            indent = "\t" if line.startswith("\t") else "    "
            return "(" + "".join(next_line + indent + part for part in (*lost, new)) + next_line + ")"

        self.edits[source].append(Edit(*source.span(node), keeping_comments))

    def replace(self, source: Source, node: ast.AST, text: str) -> None:
        self.change(source, node, lambda _: text)

    def rename_attribute(self, source: Source, node: ast.Attribute, text: str) -> None:
        self.change(source, node, lambda old: old.removesuffix(node.attr) + text)

    def rewrite_string(self, source: Source, node: ast.Constant, value: str) -> None:
        """Keeps the quotes, unless the string is written in pieces or with escapes."""
        old = str(node.value)
        self.change(source, node, lambda text: text.replace(old, value) if old in text else repr(value))

    def choose(self, source: Source, node: ast.AST, conditional: Callable[[str], str]) -> None:
        """Replace `node` with a conditional expression, in parentheses where those are needed."""
        parent = source.parents[node]
        is_inner = node in (getattr(parent, "func", None), getattr(parent, "value", None))
        is_bare = isinstance(parent, _TAKE_A_CONDITIONAL) or (
            isinstance(parent, ast.Call | ast.Subscript) and not is_inner
        )
        self.change(source, node, conditional if is_bare else lambda old: f"({conditional(old)})")

    def add_operation(self, source: Source, node: ast.AST, before: str = "", after: str = "") -> None:
        """Put an operator around `node`, in parentheses where the surrounding code binds tighter."""
        parent = source.parents[node]
        bare = isinstance(parent, _NEEDS_NO_PARENTHESES) and getattr(parent, "func", None) is not node
        bare |= isinstance(parent, ast.Compare) and after.startswith(" //")
        self.wrap(source, node, f"{before}{{}}{after}" if bare else f"({before}{{}}{after})")

    def wrap(self, source: Source, node: ast.AST, template: str) -> None:
        """Put `node`, with its own edits made, in place of the template's `{}`."""
        # Of edits with one span, the earlier is the outer.
        self.edits[source].insert(0, Edit(*source.span(node), template.format))
