"""Changes a block of imports that is in isort's order, so that it stays so."""

import ast
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any

from codemods.editing.guarded_imports import Probe, loads_torch, outermost_guard
from codemods.editing.import_block import Block, Section, SectionKind, kind_of, runs_of_imports
from codemods.editing.import_order import Name, Statement, Style, merged
from codemods.editing.lines import is_in_same_cell
from codemods.editing.plan import Edit, Plan
from codemods.editing.spelling import Changes, Import, SourceStatement
from codemods.source import Source


def edit_sorted_blocks(
    plan: Plan, changes: dict[SourceStatement, Changes], added: dict[SourceStatement, list[Import]]
) -> set[SourceStatement]:
    """Returns the places that it dealt with. The rest must be edited where they stand."""

    @cache
    def own_names() -> set[str]:
        paths = plan.project.paths
        names = {path.stem for path in paths} | {name for path in paths for name in path.parent.parts}
        return names - {"torch", "opscope", "opscope_compat"}

    anchors: dict[Source, list[Any]] = defaultdict(list)
    for source, statement in {**changes, **added}:
        if changes.get((source, statement)) or added.get((source, statement)):
            anchors[source].append(statement)
    done: set[SourceStatement] = set()
    for source, statements in anchors.items():
        bodies = {id(body): body for body in (source.tree.body, *map(source.block_of, statements))}
        runs = [run for body in bodies.values() for run in runs_of_imports(source, body)]
        blocks = [Block(source, run, lambda name: name in own_names()) for run in runs]
        for block in blocks:
            own = [item for item in statements if item in block.statements or _directly_follows(block, item)]
            its_changes = {item: changes.get((source, item), {}) for item in own}
            its_added = {item: added.get((source, item), []) for item in own}
            if own and _edit_block(plan, block, blocks, its_changes, its_added):
                done.update((source, item) for item in own)
    return done


def _directly_follows(block: Block, statement: Any) -> bool:
    """Imports that must come before other code can join the block above it."""
    last = next(reversed(block.statements))
    is_next = next(block.source.later_siblings(last), None) is statement
    is_code = not isinstance(statement, ast.Import | ast.ImportFrom)
    return is_next and is_code and is_in_same_cell(block.source, last.lineno, statement.lineno)


def _style_of(block: Block, blocks: list[Block]) -> Style | None:
    votes = Counter(style for other in blocks for style in other.styles())
    hints = (other.looks_black() for other in (block, *blocks))
    is_black = next((hint for hint in hints if hint is not None), True)
    fitting = [style for style in block.styles() if style.is_black == is_black]
    return max(fitting, key=votes.__getitem__, default=None)


def _edit_block(
    plan: Plan, block: Block, blocks: list[Block], changes: dict[Any, Changes], added: dict[Any, list[Import]]
) -> bool:
    source, style = block.source, _style_of(block, blocks)
    is_shared = any(edit.start <= block.end and edit.end > block.start for edit in plan.edits.get(source, ()))
    if style is None or is_shared or not block.may_be_reordered():
        return False
    sections = _changed(block, changes, added, style)
    if sections is None:
        return False
    before = list(block.statements.values())
    after = [statement for section in sections for statement in section.statements]
    if not after or _rebinds(before) or _rebinds(after):
        return False
    is_guarded = outermost_guard(source, next(iter(block.statements))) is not None
    if is_guarded and _bound_without_torch(before) != _bound_without_torch(after):
        return False
    text = block.written(sections, style, max(other.widest() for other in blocks))

    def change(old: str) -> str:
        assert old == block.text, "another edit lies among the imports"
        return text

    plan.edits[source].append(Edit(block.start, block.end, change))
    return True


def _changed(
    block: Block, changes: dict[Any, Changes], added: dict[Any, list[Import]], style: Style
) -> list[Section] | None:
    """None if a comment would have no import to stay with."""
    remaining: dict[int, Statement | None] = {}
    arriving: list[Statement] = []
    for node in changes:
        retargeted = [new for imports in changes[node].values() for new in imports]
        successors = list(map(_statement, [*retargeted, *added[node]]))
        if changes[node]:
            old = block.statements[node]
            names = tuple(
                Name(alias.name, alias.asname) for alias in node.names if alias not in changes[node]
            )
            remaining[id(old)] = replace(old, names=names, written=None) if names else None
            has_comments = bool(old.above or old.comment)
            if "#" in block.source.segment(node) or (has_comments and not (names or successors)):
                return None
            if successors and not names:
                comment = "  ".join(filter(None, [successors[0].comment, old.comment]))
                successors[0] = replace(successors[0], above=old.above, comment=comment)
        arriving += successors

    sections = []
    for section in block.sections:
        statements = (remaining.get(id(line), line) for line in section.statements)
        sections.append(replace(section, statements=[line for line in statements if line is not None]))
    for statement in arriving:
        _section_for(kind_of(statement), sections).statements.append(statement)
    touched = {line.module for line in arriving}
    touched |= {block.statements[node].module for node in changes if changes[node]}
    for section in sections:
        if section.kind is not SectionKind.RELATIVE:
            ordered = _ordered(section.statements, touched, style)
            if ordered is None:
                return None
            section.statements = ordered
    return sections


def _statement(new: Import) -> Statement:
    return Statement(new.module, (new.written,), comment=new.comment if isinstance(new, Probe) else "")


def _section_for(kind: SectionKind, sections: list[Section]) -> Section:
    for section in sections:
        if section.kind is kind:
            return section
    at = next((at for at, section in enumerate(sections) if section.kind > kind), len(sections))
    sections.insert(at, Section(kind))
    return sections[at]


def _ordered(statements: list[Statement], touched: set[str | None], style: Style) -> list[Statement] | None:
    """None if a statement with comments inside it would have to be written anew."""
    result: list[Statement] = []
    by_module: dict[str, list[Statement]] = defaultdict(list)
    for statement in statements:
        is_repeat = any((line.module, line.names) == (None, statement.names) for line in result)
        if statement.module is not None and statement.module in touched:
            by_module[statement.module].append(statement)
        elif statement.module or statement.written or statement.above or statement.comment or not is_repeat:
            result.append(statement)
    for group in by_module.values():
        if any("#" in (line.written or "").rstrip().removesuffix(line.comment) for line in group):
            return None
        result += merged(group)
    return sorted(result, key=style.key)


def _rebinds(statements: list[Statement]) -> bool:
    """Whether one name gets two meanings, so that the order matters."""
    meanings: dict[str, set[tuple[str | None, str]]] = defaultdict(set)
    for statement in statements:
        for name, bound in zip(statement.names, statement.bound, strict=True):
            meanings[bound].add((statement.module, name.name if statement.module or name.alias else bound))
    return any(len(found) > 1 for found in meanings.values())


def _bound_without_torch(statements: list[Statement]) -> set[str]:
    """The names that are bound by the time that a missing torch ends the block."""

    def needs_no_torch(statement: Statement) -> bool:
        return not loads_torch(f"{statement.module}.*" if statement.module else statement.path)

    return {name for statement in takewhile(needs_no_torch, statements) for name in statement.bound}
