"""The edits and findings for a project, and how edits become new text.

Only the spans that change are touched. A structural edit parses just its own span with libcst.
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from codemods.findings import Finding, Options, Status
from codemods.flow.reach import Analysis
from codemods.source import Source, is_suppressed, lost_comments

_NEEDS_NO_PARENTHESES = (
    *(ast.stmt, ast.keyword, ast.Call, ast.FormattedValue, ast.Lambda, ast.IfExp, ast.BoolOp),
    *(ast.List, ast.Tuple, ast.Set, ast.Dict),
    *(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.comprehension),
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
    def __init__(self, analysis: Analysis, options: Options) -> None:
        self.project, self.fallbacks, self.references, self.flow = analysis
        self.options = options
        self.edits: dict[Source, list[Edit]] = defaultdict(list)
        self.findings: set[Finding] = set()

    def report(self, source: Source, node: Any, rule: str, status: Status, message: str) -> None:
        if rule not in self.options.skipped_rules:
            start = source.span(node)[0]
            cell, line = source.file.locate(node.lineno)
            self.findings.add(
                Finding(source.path, cell, line, start - source.line_start(start) + 1, rule, status, message)
            )

    def why_kept(self, source: Source, node: Any, rule: str, fails_today: bool = False) -> str | None:
        """The reason, if the user wants this use left as it is."""
        if rule in self.options.skipped_rules:
            return f"the rule {rule} is switched off"
        if any(is_suppressed(source.line(line), rule) for line in range(node.lineno, node.end_lineno + 1)):
            return "it has a suppression comment"
        if self.fallbacks.covers(source, node, fails_today):
            return "it is a fallback for older torch versions"
        return None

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

    def add_operation(self, source: Source, node: ast.AST, before: str = "", after: str = "") -> None:
        """Put an operator around `node`, in parentheses where the surrounding code binds tighter."""
        parent = source.parents[node]
        bare = isinstance(parent, _NEEDS_NO_PARENTHESES) and getattr(parent, "func", None) is not node
        bare |= isinstance(parent, ast.Compare) and after.startswith(" //")
        template = "{}{}{}" if bare else "({}{}{})"
        # Of edits with one span, the earlier is the outer.
        self.edits[source].insert(
            0, Edit(*source.span(node), lambda text: template.format(before, text, after))
        )
