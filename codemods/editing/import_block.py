"""A run of import statements, read into isort's sections and written back."""

import ast
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from codemods.editing.import_order import STYLES, Name, Statement, Style
from codemods.editing.lines import comments_above, is_alone, is_in_same_cell, trailing_comment
from codemods.source import LINE_END, Source

_STANDARD = {*sys.stdlib_module_names, "distutils", "imp"}
_INSTALLED = ("torch", "opscope", "opscope_compat")
_HEADING = re.compile(r"#\W*(standard|std ?lib|(third|3rd|first).?party|local)\b[\w ]{0,20}\W*$", re.I)
_DIRECTIVE = re.compile(r"#.*\b(isort: ?(skip|off|split)|fmt: ?(off|skip))")


class SectionKind(IntEnum):
    FUTURE = 0
    STANDARD = 1
    THIRD_PARTY = 2
    FIRST_PARTY = 3
    RELATIVE = 4


def kind_of(statement: Statement) -> SectionKind:
    """A name alone does not show that it is the project's own."""
    if statement.package == "__future__":
        return SectionKind.FUTURE
    if statement.package in _STANDARD:
        return SectionKind.STANDARD
    return SectionKind.THIRD_PARTY if statement.package else SectionKind.RELATIVE


@dataclass
class Section:
    kind: SectionKind
    statements: list[Statement] = field(default_factory=list)
    gap: int = 1
    """Blank lines before it."""
    heading: tuple[str, ...] = ()


def runs_of_imports(source: Source, body: list[ast.stmt]) -> list[list[Any]]:
    """Imports with nothing between them but blank lines, and comments that sit on an import."""
    runs: list[list[Any]] = []
    previous: Any = None
    for node in body:
        if not (isinstance(node, ast.Import | ast.ImportFrom) and is_alone(source, node)):
            previous = None
            continue
        if previous is None or not _is_next(source, previous, node):
            runs.append([])
        runs[-1].append(previous := node)
    return runs


def _is_next(source: Source, previous: Any, node: Any) -> bool:
    between = range(previous.end_lineno + 1, node.lineno - len(comments_above(source, node)))
    is_empty = not any(source.line(number).strip() for number in between)
    return is_empty and is_in_same_cell(source, previous.lineno, node.lineno)


class Block:
    def __init__(self, source: Source, nodes: list[Any], is_own: Callable[[str], bool]) -> None:
        self.source = source
        self.statements = {node: self._read(node) for node in nodes}
        first, last = nodes[0], nodes[-1]
        start = source.span(first)[0]
        self.indent = source.text[source.line_start(start) : start]
        self.start = source.line_start(start) - sum(
            len(source.line(first.lineno - 1 - up)) for up in range(len(self.statements[first].above))
        )
        self.end = source.span(last)[0] + len(self.statements[last].written or "")
        self.text = source.text[self.start : self.end]
        self._spaces_comments = False
        self.sections = self._sections(is_own)

    def _read(self, node: Any) -> Statement:
        is_from = isinstance(node, ast.ImportFrom)
        text, rest = self.source.segment(node), trailing_comment(self.source, node)
        return Statement(
            "." * node.level + (node.module or "") if is_from else None,
            tuple(Name(alias.name, alias.asname) for alias in node.names),
            text + rest,
            tuple(comments_above(self.source, node)),
            rest.strip(),
            bool(re.search(r",\s*\n\s*\)$", text)),
        )

    def _sections(self, is_own: Callable[[str], bool]) -> list[Section]:
        sections: list[Section] = []
        last_line = 0
        for node, statement in self.statements.items():
            gap = node.lineno - len(statement.above) - last_line - 1
            last_line = node.end_lineno
            if sections and gap == 1 and _goes_on(sections[-1], statement, is_own):
                self._spaces_comments = True
            elif gap or not sections:
                sections.append(Section(kind_of(statement), gap=gap if sections else 1))
                if len(statement.above) == 1 and _HEADING.search(statement.above[0]):
                    sections[-1].heading = statement.above
                    statement = self.statements[node] = replace(statement, above=())
            sections[-1].statements.append(statement)

        named = [section for section in sections if section.kind is SectionKind.THIRD_PARTY]
        with_torch = [part for part in named if any(s.package in _INSTALLED for s in part.statements)]
        foreign = [part for part in named if not all(is_own(s.package) for s in part.statements)]
        third_party = next(iter(with_torch or foreign), None)
        for section in named:
            if section is not third_party:
                section.kind = SectionKind.FIRST_PARTY
        return sections

    def styles(self) -> list[Style]:
        """Those in which isort would leave the block as it is."""
        for section in self.sections:
            if len(set(map(kind_of, section.statements))) > 1:
                return []
            has_torch = any(line.package in _INSTALLED for line in section.statements)
            if has_torch and section.kind is not SectionKind.THIRD_PARTY:
                return []
        kinds = [kind_of(section.statements[0]) for section in self.sections]
        if kinds != sorted(kinds):
            return []
        absolute = [
            section.statements for section in self.sections if section.kind is not SectionKind.RELATIVE
        ]
        return [style for style in STYLES if all(map(style.is_sorted, absolute))]

    def looks_black(self) -> bool | None:
        """None if nothing in the block tells the two ways of wrapping apart."""
        if self._spaces_comments or any(line.is_exploded for line in self.statements.values()):
            return True
        is_tight = any(line.above for section in self.sections for line in section.statements[1:])
        is_wrapped = any(node.end_lineno > node.lineno for node in self.statements)
        return False if is_tight or is_wrapped else None

    def widest(self) -> int:
        lines = (line for line in LINE_END.split(self.text) if "#" not in line)
        return max(map(len, lines), default=0)

    def may_be_reordered(self) -> bool:
        if _DIRECTIVE.search(self.text) or len(set(LINE_END.findall(self.text))) > 1:
            return False
        return not any("*" in statement.bound for statement in self.statements.values())

    def written(self, sections: list[Section], style: Style, widest: int) -> str:
        lines: list[str] = []
        for section in sections:
            if not section.statements:
                continue
            if lines:
                lines += [""] * section.gap
            lines += section.heading
            for at, statement in enumerate(section.statements):
                if at and statement.above and style.is_black:
                    lines.append("")
                lines += statement.above
                own = (
                    [statement.written] if statement.written else style.lines(statement, self.indent, widest)
                )
                lines += [self.indent + line for line in own]
        found = LINE_END.search(self.source.text, self.start)
        return (found[0] if found else self.source.newline).join(lines)


def _goes_on(section: Section, statement: Statement, is_own: Callable[[str], bool]) -> bool:
    """In black's style a blank line comes before any comment, and need not start a section."""
    if not statement.above or _HEADING.search(statement.above[0]) or kind_of(statement) is not section.kind:
        return False
    last = section.statements[-1]
    if section.kind is SectionKind.THIRD_PARTY and is_own(statement.package) != is_own(last.package):
        return False
    return any(style.is_sorted([last, statement]) for style in STYLES)
