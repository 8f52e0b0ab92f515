"""Import statements as data, and how isort orders, merges and wraps them."""

import re
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

SortKey = list[str | int]


class Name(NamedTuple):
    name: str
    alias: str | None = None

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}" if self.alias else self.name


@dataclass(frozen=True)
class Statement:
    module: str | None
    """None for `import x`."""
    names: tuple[Name, ...]
    written: str | None = None
    """Its text with the trailing comment, for as long as it is unchanged."""
    above: tuple[str, ...] = ()
    comment: str = ""
    is_exploded: bool = False
    """One name to a line, with a comma after the last."""

    @property
    def path(self) -> str:
        return self.module or self.names[0].name

    @property
    def package(self) -> str:
        """Empty for a relative import."""
        return self.path.partition(".")[0]

    @property
    def bound(self) -> list[str]:
        return [item.alias or item.name.partition(".")[0] for item in self.names]

    @property
    def on_one_line(self) -> str:
        names = ", ".join(map(str, self.names))
        return f"from {self.module} import {names}" if self.module else f"import {names}"


def _natural(text: str) -> SortKey:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _name_key(item: Name) -> tuple[int, SortKey, SortKey]:
    """Constants, then classes, then the rest."""
    is_constant = item.name.isupper() and len(item.name) > 1
    kind = 0 if is_constant else 1 if item.name[0].isupper() else 2
    return kind, _natural(item.name.lower()), _natural(item.alias or "")


def _would_merge(first: Statement, second: Statement) -> bool:
    is_plain = not any(line.comment for line in (first, second))
    return is_plain and first.module is not None and first.module == second.module


class Style(NamedTuple):
    is_black: bool
    mixes_forms: bool
    """isort's `force_sort_within_sections`: `import x` does not come before every `from`."""

    def key(self, statement: Statement) -> tuple[bool, SortKey, SortKey]:
        """Statements from one module tie, unless forms are mixed, and so keep the order of their names."""
        if self.mixes_forms:
            return False, _natural(statement.on_one_line.partition(" ")[2]), []
        alias = "" if statement.module else statement.names[0].alias or ""
        return statement.module is not None, _natural(statement.path.lower()), _natural(alias)

    def is_sorted(self, section: list[Statement]) -> bool:
        for statement in section:
            if statement.module is None and len(statement.names) > 1:
                return False
            if list(statement.names) != sorted(statement.names, key=_name_key):
                return False
        # An `as` parts a module's statements, and may itself sort away from between them.
        parted = {line.module for line in section if line.names[0].alias}
        if any(_would_merge(*pair) for pair in pairwise(section) if pair[0].module not in parted):
            return False
        keys = list(map(self.key, section))
        return keys == sorted(keys)

    def lines(self, statement: Statement, indent: str, widest: int) -> list[str]:
        """Without `indent`. `widest` is the longest import line that the file already has."""
        width = max(88 if self.is_black else 79, widest) - len(indent)
        comment = f"  {statement.comment}" if statement.comment else ""
        line = statement.on_one_line + comment
        if statement.module is None or (len(line) <= width and not statement.is_exploded):
            return [line]
        opening = f"from {statement.module} import ("
        step = "\t" if "\t" in indent else "    "
        if self.is_black or statement.is_exploded or comment:
            return [opening + comment, *(f"{step}{name}," for name in statement.names), ")"]
        if len(statement.names) == 1:
            return [f"from {statement.module} import \\", f"{step}{statement.names[0]}"]
        grid = _filled(opening, " " * len(opening), statement.names, width)
        if max(map(len, grid)) <= width:
            return grid
        return [opening, *_filled(step, step, statement.names, width)]


STYLES = (Style(True, False), Style(False, False), Style(True, True), Style(False, True))
"""The likeliest first."""


def _filled(first: str, later: str, names: tuple[Name, ...], width: int) -> list[str]:
    lines = [f"{first}{names[0]}"]
    for name in names[1:]:
        if len(f"{lines[-1]}, {name},") > width:
            lines[-1] += ","
            lines.append(f"{later}{name}")
        else:
            lines[-1] += f", {name}"
    return [*lines[:-1], lines[-1] + ")"]


def merged(statements: list[Statement]) -> list[Statement]:
    """`from` statements of one module as isort writes them: together, but each `as` on its own line.

    A single name with a comment keeps to itself, since the comment may not hold for other names.
    """
    apart = [item for item in statements if item.comment and len(item.names) == 1]
    pooled = [item for item in statements if item not in apart]
    names = sorted({name for item in pooled for name in item.names}, key=_name_key)
    aliased = {name.name for name in names if name.alias}
    runs: list[tuple[Name, ...]] = []
    for is_aliased, run in groupby(names, key=lambda name: name.name in aliased):
        together = tuple(run)
        runs += [(name,) for name in together] if is_aliased else [together]

    result = []
    for at, run_names in enumerate(runs):
        # A trailing comment follows the first name of its statement.
        earlier = {name for run in runs[:at] for name in run}
        owners = [
            item for item in pooled if earlier.isdisjoint(item.names) and set(item.names) & set(run_names)
        ]
        comment = "  ".join(item.comment for item in owners if item.comment)
        same = next((item for item in owners if (item.names, item.comment) == (run_names, comment)), None)
        is_exploded = any(item.is_exploded for item in owners)
        fresh = Statement(statements[0].module, run_names, comment=comment, is_exploded=is_exploded)
        result.append(same or fresh)
    first, *rest = sorted([*apart, *result], key=lambda item: _name_key(item.names[0]))
    # To isort, the comments above a statement are about its module.
    above = tuple(line for item in statements for line in item.above)
    return [replace(first, above=above), *(replace(item, above=()) for item in rest)]
