"""A Python file as text and as a tree, and the way from one to the other."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import PurePath
from typing import Any, TypeVar

from codemods.findings import SourceError
from codemods.source.newer_syntax import explain
from codemods.source.syntax import StringField, StringWithFields, last_name
from codemods.source.text import LINE_END, PythonFile, parse

MAX_DEPTH = 500
Node = TypeVar("Node", bound=ast.AST)
_F_STRING_QUOTE = re.compile(r"""(?<![\w'"])(?:f|fr|rf)(['"])""", re.I)
_NEVER_CHILDREN = {"ctx", "op", "ops", "attr", "id", "arg", "kind", "type_comment"}


@cache
def _child_fields(fields: tuple[str, ...]) -> tuple[str, ...]:
    """Contexts and operators are left out: they are shared objects, with no place of their own."""
    return tuple(name for name in fields if name not in _NEVER_CHILDREN)


class Source:
    def __init__(self, path: PurePath, file: PythonFile) -> None:
        self.path = path
        self.file = file
        self.text = file.text
        try:
            self.tree: ast.Module = parse(file.code)
        except SyntaxError as error:
            cell, line = file.locate(error.lineno or 1)
            place = f"cell {cell}, line {line}" if cell else f"line {line}"
            raise SourceError(f"cannot parse {place}: {explain(error, file.code)}") from None
        except (RecursionError, MemoryError):
            raise SourceError(f"it is nested deeper than the limit of {MAX_DEPTH}") from None
        except ValueError as error:
            raise SourceError(f"cannot parse it: {error}") from None
        self.parents: dict[ast.AST, ast.AST] = {}
        self.nodes: list[ast.AST] = []
        self.quoted: dict[ast.AST, ast.expr] = {}
        """The expression inside each quoted annotation. It is a child of the string."""
        self._index()

    def _index(self) -> None:
        nodes, parents = self.nodes, self.parents
        pending: list[ast.AST | None] = [self.tree]  # None marks the end of a node's children
        depth = 0
        while pending:
            node = pending.pop()
            if node is None:
                depth -= 1
                continue
            nodes.append(node)
            if type(node) is ast.Name:
                continue
            if type(node) is ast.Constant:
                if type(node.value) is str:
                    self._open_annotation(node, node.value)
                if node not in self.quoted:
                    continue
            if children := self.children(node):
                depth += 1
                if depth > MAX_DEPTH:
                    raise SourceError(f"it is nested deeper than the limit of {MAX_DEPTH}")
                pending.append(None)
                for child in reversed(children):
                    parents[child] = node
                    pending.append(child)

    def children(self, node: ast.AST) -> list[ast.AST]:
        if node in self.quoted:
            return [self.quoted[node]]
        children: list[ast.AST] = []
        for name in _child_fields(node._fields):
            value = getattr(node, name)
            if type(value) is list:
                for item in value:
                    if isinstance(item, ast.AST):
                        children.append(item)
            elif isinstance(value, ast.AST):
                children.append(value)
        return children

    def every(self, kind: type[Node]) -> list[Node]:
        """The nodes of exactly this class, in order."""
        return self._by_type.get(kind, [])

    @cached_property
    def _by_type(self) -> dict[type[ast.AST], list[Any]]:
        by_type = defaultdict(list)
        for node in self.nodes:
            by_type[type(node)].append(node)
        return by_type

    def _open_annotation(self, string: ast.Constant, value: str) -> None:
        if not self.in_annotation(string) or value != value.strip() or self.segment(string)[1:-1] != value:
            return
        try:
            inner = parse(value, "eval").body
        except (SyntaxError, ValueError):
            return
        for node in ast.walk(inner):
            if isinstance(node, ast.expr) and node.end_col_offset is not None:
                node.lineno = node.end_lineno = string.lineno
                node.col_offset += string.col_offset + 1
                node.end_col_offset += string.col_offset + 1
        self.quoted[string] = inner

    def ancestry(self, node: ast.AST) -> Iterator[tuple[Any, Any]]:
        """Pairs of child and parent, from `node` outwards."""
        while node in self.parents:
            yield node, self.parents[node]
            node = self.parents[node]

    def outermost(self, node: ast.AST) -> ast.AST:
        """The top-level statement that holds `node`."""
        while self.parents[node] is not self.tree:
            node = self.parents[node]
        return node

    def in_annotation(self, node: ast.AST) -> bool:
        for child, parent in self.ancestry(node):
            if child is getattr(parent, "annotation", None) or child is getattr(parent, "returns", None):
                return True
            if isinstance(parent, ast.Call):
                return parent.args[:1] == [child] and last_name(parent.func) == "cast"
            is_literal = isinstance(parent, ast.Subscript) and last_name(parent.value) == "Literal"
            if is_literal or isinstance(parent, ast.stmt):
                return False
        return False

    def block_of(self, statement: ast.AST) -> list[ast.stmt]:
        return self._blocks[statement][0]

    def later_siblings(self, statement: ast.AST) -> Iterator[ast.stmt]:
        block, position = self._blocks[statement]
        return (block[at] for at in range(position + 1, len(block)))

    @cached_property
    def _blocks(self) -> dict[ast.AST, tuple[list[ast.stmt], int]]:
        holders = (node for kind, nodes in self._by_type.items() if "body" in kind._fields for node in nodes)
        blocks = (getattr(node, name, None) for node in holders for name in ("body", "orelse", "finalbody"))
        return {
            item: (block, at) for block in blocks if isinstance(block, list) for at, item in enumerate(block)
        }

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in LINE_END.finditer(self.text)), len(self.text) + 1]

    def line(self, number: int) -> str:
        return self.text[self._line_starts[number - 1] : self._line_starts[number]]

    def line_start(self, offset: int) -> int:
        return self._line_starts[bisect_right(self._line_starts, offset) - 1]

    def _offset(self, line: int, utf8_column: int) -> int:
        start = self._line_starts[line - 1]
        head = self.file.code[start : start + utf8_column]
        return start + (
            utf8_column if head.isascii() else len(head.encode()[:utf8_column].decode(errors="ignore"))
        )

    def span(self, node: Any) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def segment(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def enclosing_string(self, node: ast.AST) -> ast.AST | None:
        strings = [
            parent for _, parent in self.ancestry(node) if isinstance(parent, StringWithFields | ast.Constant)
        ]
        return strings[-1] if strings else None

    def is_editable(self, node: ast.AST) -> bool:
        """False in `f"{x=}"`, which prints its own source, and where Python before 3.12 misplaces f-string parts."""
        if not isinstance(self.enclosing_string(node), StringWithFields):
            return True
        try:
            if ast.unparse(parse(f"({self.segment(node)})", "eval")) != ast.unparse(node):
                return False
        except (SyntaxError, IndexError):
            return False
        fields = (parent for _, parent in self.ancestry(node) if isinstance(parent, StringField))
        return not any(re.match(r"[\s)]*=", self.text[self.span(field.value)[1] :][:80]) for field in fields)

    def quote_at(self, node: ast.AST) -> str:
        """A quote that does not end the f-string around `node`."""
        string = self.enclosing_string(node)
        before = "" if string is None else self.text[self.span(string)[0] : self.span(node)[0]]
        return "'" if _F_STRING_QUOTE.findall(before)[-1:] == ['"'] else '"'

    def takes_string(self, node: ast.AST) -> bool:
        """False inside two f-strings, which use up both quotes before Python 3.12."""
        strings = [parent for _, parent in self.ancestry(node) if isinstance(parent, StringWithFields)]
        return sum(getattr(self.parents[one], "format_spec", None) is not one for one in strings) < 2

    @cached_property
    def newline(self) -> str:
        match = LINE_END.search(self.text)
        return match[0] if match else "\n"
