"""Tells syntax that is newer than the running Python from a mistake."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from codemods.source.text import parse

_SINCE = {
    "Match": (3, 10),
    "TryStar": (3, 11),
    "TypeParameters": (3, 12),
    "TypeAlias": (3, 12),
    "TemplatedString": (3, 14),
    "LazyImport": (3, 15),
    "LazyImportFrom": (3, 15),
}
# libcst's parser is native code, which deep nesting or a long chain of operators would crash.
_MAX_BRACKETS = 50
_MAX_CHAIN = 400
_MARKS = re.compile(r"\\\r?\n|[][(){},\n]|[-+*/%@&|^~.]|\b(?:and|or|not|else|lambda)\b")


def explain(error: SyntaxError, code: str) -> str:
    running = sys.version_info[:2]
    needed = max(_versions_needed(code), default=running)
    if needed <= running:
        return error.msg
    return (
        f"{error.msg}; this is syntax of Python {needed[0]}.{needed[1]}, "
        f"so run the migrator on that or a newer Python, not on {running[0]}.{running[1]}"
    )


def _is_tame(code: str) -> bool:
    depth = chain = 0
    for mark in _MARKS.findall(code):
        if mark in "([{":
            depth += 1
        elif mark in ")]}":
            depth = max(depth - 1, 0)
        is_end = mark == "," or (mark == "\n" and not depth)
        chain = 0 if is_end else chain + 1
        if depth > _MAX_BRACKETS or chain > _MAX_CHAIN:
            return False
    return code.count("elif") <= _MAX_CHAIN


def _versions_needed(code: str) -> Iterator[tuple[int, int]]:
    """That libcst parses the code is not enough, since it also takes some mistakes and some Python 2."""
    import libcst

    if not _is_tame(code):
        return
    try:
        module = libcst.parse_module(code)
    except Exception:  # its native parser and its validators raise several kinds
        return
    pending: list[Any] = [module]
    while pending:
        node = pending.pop()
        pending += node.children
        if type(node).__name__ in _SINCE:
            yield _SINCE[type(node).__name__]
        elif isinstance(node, libcst.TypeParam) and node.default is not None:
            yield 3, 13
        elif (isinstance(node, libcst.Index) and node.star) or _is_starred_annotation(node):
            yield 3, 11
        elif isinstance(node, libcst.FormattedString) and not _parses(module.code_for_node(node)):
            yield 3, 12
        elif isinstance(node, libcst.ExceptHandler) and _lists_classes_bare(node.type):
            yield 3, 14


def _is_starred_annotation(node: Any) -> bool:
    return type(node).__name__ == "Annotation" and type(node.annotation).__name__ == "StarredElement"


def _lists_classes_bare(caught: Any) -> bool:
    """`except A, B:`, but not Python 2's `except A, error:`."""
    if type(caught).__name__ != "Tuple" or caught.lpar:
        return False
    last = caught.elements[-1].value
    return type(last).__name__ != "Name" or (last.value[0].isupper() and len(last.value) > 1)


def _parses(expression: str) -> bool:
    try:
        parse(f"({expression})", "eval")
    except SyntaxError:
        return False
    return True
