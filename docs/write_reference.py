"""Rewrites the end of MIGRATION.md from the rules and the `moves` table. A test keeps the two equal."""

import difflib
from pathlib import Path

from codemods.rules import RULES
from opscope_compat.moves import MOVES, Kind

PAGE = Path(__file__).parents[1] / "MIGRATION.md"
MARK = "<!-- docs/write_reference.py writes the rest of this page. -->\n"
TITLES = {
    Kind.NAME: "Names",
    Kind.MODULE: "Modules",
    Kind.KEYWORD: "Keywords",
    Kind.ATTRIBUTE: "Attributes",
    Kind.HEADER: "C++ headers",
    Kind.SYMBOL: "C++ symbols",
}


def rule_section(name, rule):
    changes = difflib.unified_diff(rule.before.splitlines(True), rule.after.splitlines(True), n=99)
    lines = [line if line.strip() else "\n" for line in changes][3:]
    return f"### {name}\n\n{rule.summary}\n\n```diff\n{''.join(lines)}```\n"


def move_row(move):
    old = f"`{move.callee}({move.old}=)`" if move.callee else f"`{move.old}`"
    if move.owners:
        old += f" ({', '.join(owner.value.replace('_', ' ') for owner in move.owners)})"
    scale = f"() // {move.divisor}" if move.divisor > 1 else ""
    new = f"`{move.torch}{scale}`" if move.torch else "none"
    if move.portable:
        new += f"; below a floor of {move.since}, `{move.portable}`"
    if move.opscope:
        new = f"`{move.opscope}`; with `--to torch`, {new}"
    note = move.advice.replace("<", "&lt;") + " The shim cannot restore it." * (not move.restorable)
    return f"| {old} | {new} | {move.broken_in or 'still works'} | {note.strip()} |\n"


def moves_section(kind, title):
    rows = "".join(move_row(move) for move in MOVES if move.kind is kind)
    return f"### {title}\n\n| Old | New | Broken from torch | Note |\n|---|---|---|---|\n{rows}"


def reference():
    rules = [rule_section(name, rule) for name, rule in RULES.items()]
    moves = [moves_section(kind, title) for kind, title in TITLES.items()]
    return "\n".join([MARK, "## Rules\n", *rules, "## What moved where\n", *moves])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + reference(), "utf-8")
