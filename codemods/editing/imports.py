"""Rewrites import statements: in isort's order where a block has it, else where they stand."""

import ast
import re
from collections import defaultdict
from typing import Any

import libcst as cst

from codemods.editing.calls import code_like
from codemods.editing.guarded_imports import Probe, keep_guards_true
from codemods.editing.lines import REST_OF_LINE, comments_above
from codemods.editing.plan import Edit, Plan
from codemods.editing.sorted_imports import edit_sorted_blocks
from codemods.editing.spelling import Changes, Import, SourceStatement
from codemods.source import LINE_END, Source, lost_comments

__all__ = ["Changes", "SourceStatement", "edit_imports"]

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _statements(imports: list[Import], own_line: bool) -> list[str]:
    plain, by_module = [], defaultdict(list)
    for new in dict.fromkeys(imports):
        if new.module is not None:
            by_module[new.module].append(str(new.written))
        elif own_line and isinstance(new, Probe):
            plain.append(f"import {new.written}  {new.comment}")
        else:
            plain.append(f"import {new.written}")
    return plain + [f"from {module} import {', '.join(names)}" for module, names in by_module.items()]


def edit_imports(
    plan: Plan, changes: dict[SourceStatement, Changes], added: dict[SourceStatement, list[Import]]
) -> None:
    added = keep_guards_true(plan, changes, added)
    done = edit_sorted_blocks(plan, changes, added)

    def vanishes(place: SourceStatement) -> bool:
        changed = changes.get(place, {})
        return (
            bool(changed)
            and len(changed) == len(place[1].names)
            and not (any(changed.values()) or added.get(place))
        )

    for place in {**changes, **added}:
        if place in done:
            continue
        source, statement = place
        block = source.block_of(statement)
        is_needed = statement is block[-1] and block is not source.tree.body
        holds_block_up = is_needed and all(vanishes((source, other)) for other in block)
        _edit_statement(plan, source, statement, changes.get(place, {}), added.get(place, []), holds_block_up)


def _edit_statement(
    plan: Plan, source: Source, statement: Any, changes: Changes, added: list[Import], holds_block_up: bool
) -> None:
    start, end = source.span(statement)
    if getattr(statement, "decorator_list", None):
        start = source.text.rindex("@", 0, source.span(statement.decorator_list[0])[0])
    line_start = source.line_start(start)
    indent, rest = source.text[line_start:start], REST_OF_LINE.match(source.text, end)
    is_import = isinstance(statement, ast.Import | ast.ImportFrom)
    is_continued = is_import and source.text.endswith(("\\\n", "\\\r\n"), 0, line_start)
    own_line = not indent.strip() and not is_continued and (rest is not None or not is_import)
    newline = found[0] if (found := LINE_END.search(source.text, end)) else source.newline
    separator = newline + indent if own_line else "; "

    edits = plan.edits[source]
    in_place = _stays_in_place(statement, changes)
    remaining = [
        alias for alias in getattr(statement, "names", ()) if alias not in changes or alias in in_place
    ]
    moved = [new for alias, imports in changes.items() if alias not in in_place for new in imports]
    # `import opscope` sorts before torch's imports, and loads nothing itself.
    before = _statements([new for new in added if new.module is None or not is_import], own_line)
    after = _statements([*moved, *(new for new in added if new.module and is_import)], own_line)
    if is_import and not remaining:
        comments = re.findall(r"#[^\r\n]*", source.text[start:end])
        lines = [*comments, *before, *after] if own_line else [*before, *after]
        if not own_line:
            _trail(plan, source, statement, comments)
        if not (before or after) and (not own_line or holds_block_up):
            lines.append("pass")
        if lines or rest is None:
            edits.append(Edit(start, end, lambda _: separator.join(lines)))
        elif rest[1]:
            edits.append(Edit(start, rest.start(1), lambda _: ""))
        else:
            edits.append(Edit(line_start, rest.end(), lambda _: ""))
        return
    if before and own_line and not is_import:
        _add_above(plan, source, statement, line_start, [indent + line for line in before], newline)
    elif before:
        edits.append(Edit(start, start, lambda _: "".join(line + separator for line in before)))
    if changes:
        old = source.text[start:end]
        new = _edited(statement, changes, in_place, old)
        # Only an import in parentheses has comments inside it. Those of names that left go above it.
        comments = lost_comments(old, new)
        if own_line:
            new = separator.join([*comments, new])
        edits.append(Edit(start, end, lambda _: new))
    if after:
        at = rest.start(2) if own_line and rest else end  # a trailing comment stays with its import
        edits.append(Edit(at, at, lambda _: "".join(separator + line for line in after)))
    if changes and not own_line:
        _trail(plan, source, statement, comments)


def _add_above(plan: Plan, source: Source, statement: Any, at: int, lines: list[str], newline: str) -> None:
    """Above other code and its comments, with the blank lines that isort wants after imports."""
    for _ in comments_above(source, statement):
        at = source.line_start(at - 1)
    if source.parents[statement] is source.tree:
        lines = [*lines, "", ""] if isinstance(statement, _DEFINITIONS) else [*lines, ""]
    plan.edits[source].append(Edit(at, at, lambda _: "".join(line + newline for line in lines)))


def _trail(plan: Plan, source: Source, statement: Any, comments: list[str]) -> None:
    """Keeps comments from inside a statement that shares its line, at that line's end."""
    if not comments:
        return
    for later in source.later_siblings(statement):
        if later.lineno > statement.end_lineno:
            break
        statement = later
    end = source.span(statement)[1]
    at = found.start() if (found := LINE_END.search(source.text, end)) else len(source.text)
    plan.edits[source].append(Edit(at, at, lambda _: "".join(f"  {comment}" for comment in comments)))


def _stays_in_place(statement: Any, changes: Changes) -> dict[ast.alias, Import]:
    """The changed names that the statement itself can go on importing, in their old layout."""
    single = {
        alias: imports[0] for alias, imports in changes.items() if len(imports) == 1 and alias.name != "*"
    }
    if isinstance(statement, ast.Import):
        return {alias: new for alias, new in single.items() if new.module is None}
    if not changes:
        return {}
    modules = [new.module for new in single.values() if new.module]
    module = statement.module if len(changes) < len(statement.names) or not modules else modules[0]
    return {alias: new for alias, new in single.items() if new.module == module}


def _edited(statement: Any, changes: Changes, in_place: dict[ast.alias, Import], text: str) -> str:
    node: Any = cst.ensure_type(cst.parse_statement(text), cst.SimpleStatementLine).body[0]
    kept: list[cst.ImportAlias] = []
    for alias, written in zip(statement.names, node.names, strict=True):
        if alias in in_place:
            template: Any = cst.parse_statement(f"import {in_place[alias].written}")
            fresh = template.body[0].names[0]
            kept.append(written.with_changes(name=fresh.name, asname=written.asname or fresh.asname))
        elif alias not in changes:
            kept.append(written)
    if kept[-1].comma is not node.names[-1].comma:
        kept[-1] = kept[-1].with_changes(comma=_closing_comma(kept[-1].comma, node.names[-1].comma))
    node = node.with_changes(names=kept)
    if in_place and isinstance(node, cst.ImportFrom):
        node = node.with_changes(
            module=cst.parse_expression(str(next(iter(in_place.values())).module)), relative=[]
        )
    return code_like(text, node)


def _closing_comma(own: Any, last: Any) -> Any:
    """For a name that has become the last: its own comment, and the old last name's way to the parenthesis."""
    gap, closing = own.whitespace_after, getattr(last, "whitespace_after", None)
    if not isinstance(gap, cst.ParenthesizedWhitespace):
        return cst.MaybeSentinel.DEFAULT
    if isinstance(closing, cst.ParenthesizedWhitespace):
        return own.with_changes(whitespace_after=gap.with_changes(last_line=closing.last_line))
    return own if "#" in code_like("", own) else cst.MaybeSentinel.DEFAULT
