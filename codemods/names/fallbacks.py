"""Code that is there for older torch versions, and does not run on today's."""

import ast
import re
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from codemods.names.project import Project
from codemods.names.versions import TORCH_VERSION, literal_version, truth_today
from codemods.source import Source, last_name, string_value
from opscope_compat.moves import ATTRIBUTES, KEYWORDS, NAMES

_SUCCESSORS = {move.torch.split()[0] for move in ATTRIBUTES.values() if move.torch}
_NEW_ATTRIBUTES = _SUCCESSORS - {"record", "duration"}  # those two are everyday words
_NEW_MODULES = r"torch\.profiler\b|from torch import profiler|_C\._profiler|profiler_util|opscope\b"
_NEW_NAMES = {move.torch.rpartition(".")[2] for move in NAMES.values() if move.torch and "._" in move.torch}
_NEW_NAMES -= {name.rpartition(".")[2] for name in NAMES}
_NEW_KEYWORDS = {move.torch for move in KEYWORDS.values() if move.torch}
_NEW_SPELLING = re.compile(rf"{_NEW_MODULES}|\b({'|'.join(_NEW_ATTRIBUTES | _NEW_NAMES | _NEW_KEYWORDS)})\b")
_NAMES_THAT_CHANGED = {*ATTRIBUTES, *_SUCCESSORS, *_NEW_NAMES, *_NEW_KEYWORDS, *(old for _, old in KEYWORDS)}
_NAMES_THAT_CHANGED |= {name.rpartition(".")[2] for name in NAMES}
_ABOUT_VERSIONS = re.compile(
    rf"{TORCH_VERSION.pattern}|version\w*torch|torch_(ge|gt|lt|le|greater|less|\d)|(new|old)_torch", re.I
)
_CAUGHT = {"ImportError", "ModuleNotFoundError", "AttributeError", "TypeError", "Exception", "BaseException"}
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)


def _uses_new_spelling(nodes: Iterable[ast.AST]) -> bool:
    return any(_NEW_SPELLING.search(ast.unparse(node)) for node in nodes)


def _names_asked_for(test: ast.AST) -> set[str | None]:
    """Through `hasattr(x, "name")`, `getattr(x, "name", default)` or `"name" in x`."""
    names = set()
    for node in ast.walk(test):
        if isinstance(node, ast.Call) and (last_name(node.func), len(node.args)) in (
            ("hasattr", 2),
            ("getattr", 3),
        ):
            names.add(string_value(node.args[1]))
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            names.add(string_value(node.left))
    return names


def _asks_for_any(test: ast.expr) -> bool:
    """Whether `test` asks if something of the profiler's exists."""
    asked = _names_asked_for(test)
    return not asked.isdisjoint(_NAMES_THAT_CHANGED) or (bool(asked) and "profil" in ast.unparse(test))


def _reraises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)


def _as_list(branch: Any) -> list[Any]:
    return branch if isinstance(branch, list) else [branch]


class Fallbacks:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._is_dead = cache(self._branch_is_dead)
        self._first_exit = cache(self._first_exit_of)

    def covers(self, source: Source, node: ast.AST, fails_today: bool = False) -> bool:
        """`fails_today` says that `node` raises or is absent now, so that code which tries it first moves on."""
        return any(self._is_dead(source, *step, fails_today) for step in source.ancestry(node))

    def asks_first(self, source: Source, node: ast.AST, name: str) -> bool:
        """Whether `node` is under a test of whether `name` exists."""
        for _, parent in source.ancestry(node):
            if isinstance(parent, ast.If | ast.IfExp) and self._asks_for(source, parent.test, name):
                return True
            if isinstance(parent, ast.BoolOp) and self._asks_for(source, parent.values[0], name):
                return True
        return False

    def is_guarded(self, source: Source, node: ast.AST, name: str) -> bool:
        """Whether code expects that `name` may be missing: it asks for it first, or catches the error."""
        tries = (
            parent
            for child, parent in source.ancestry(node)
            if isinstance(parent, ast.Try) and child in parent.body
        )
        handlers = (handler for one in tries for handler in one.handlers)
        is_caught = any(self._catches_absence(handler) and not _reraises(handler) for handler in handlers)
        return is_caught or self.asks_first(source, node, name)

    def _asks_for(self, source: Source, test: ast.expr, name: str) -> bool:
        definitions = filter(None, (self._definition(source, node) for node in ast.walk(test)))
        return any(name in _names_asked_for(one) for one in (test, *definitions))

    def _branch_is_dead(self, source: Source, child: Any, parent: Any, fails_today: bool) -> bool:
        if isinstance(child, ast.stmt):
            exit_line = self._first_exit(source, source.block_of(child)[0])
            if exit_line is not None and child.lineno > exit_line:
                return True
        if isinstance(parent, ast.If | ast.IfExp):
            body, orelse = _as_list(parent.body), _as_list(parent.orelse)
            probes_old = fails_today and _asks_for_any(parent.test)
            if probes_old and not orelse and isinstance(body[-1], _LEAVES):
                orelse = list(source.later_siblings(parent))
            if child is parent.test:
                return probes_old and _uses_new_spelling([*body, *orelse])
            in_body = (
                source.span(child)[0] >= source.span(body[0])[0]
                and source.span(child)[1] <= source.span(body[-1])[1]
            )
            taken = self._truth(source, parent.test)
            if taken is not None:
                return taken is not in_body
            unsure = probes_old or self._is_about_versions(source, parent.test)
            return unsure and _uses_new_spelling(orelse if in_body else body)
        if isinstance(parent, ast.Try):
            handlers = [handler for handler in parent.handlers if self._catches_absence(handler)]
            if isinstance(child, ast.ExceptHandler):
                return child in handlers and _uses_new_spelling(parent.body)
            return fails_today and source.block_of(child) is parent.body and _uses_new_spelling(handlers)
        if isinstance(parent, ast.Call) and last_name(parent.func) == "getattr" and len(parent.args) == 3:
            # The default is evaluated even where it is not needed.
            raises = fails_today and child is parent.args[2] and isinstance(child, ast.Attribute)
            return not raises and _uses_new_spelling(one for one in parent.args[1:] if one is not child)
        return False

    def _is_about_versions(self, source: Source, test: ast.expr) -> bool:
        """A bare `version` counts only beside a literal one, since models and files have versions too."""
        definitions = filter(None, (self._definition(source, node) for node in ast.walk(test)))
        text = " ".join(map(ast.unparse, (test, *definitions)))
        has_literal = any(literal_version(node) for node in ast.walk(test))
        is_other = re.search(r"version\.(cuda|hip)|sys\.version|python_version|torch(vision|audio)", text)
        return bool(
            _ABOUT_VERSIONS.search(text) or (has_literal and "version" in text.lower() and not is_other)
        )

    def _first_exit_of(self, source: Source, first: ast.stmt) -> int | None:
        """The last line of the first `if` in a block that always leaves it on today's torch."""
        for statement in source.block_of(first):
            leaves = isinstance(statement, ast.If) and isinstance(statement.body[-1], _LEAVES)
            if leaves and self._truth(source, statement.test):  # type: ignore[attr-defined]
                return statement.end_lineno
        return None

    @staticmethod
    def _catches_absence(handler: ast.ExceptHandler) -> bool:
        return handler.type is None or any(last_name(node) in _CAUGHT for node in ast.walk(handler.type))

    def _definition(self, source: Source, node: ast.AST) -> ast.expr | None:
        if isinstance(node, ast.Name):
            bindings = self._project.scopes(source).reaching(node.id, node)
            return bindings[0].assigned if len(bindings) == 1 else None
        return None

    def _truth(self, source: Source, test: ast.expr, depth: int = 0) -> bool | None:
        """The value of a version check on today's torch, or None for any other test."""
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            inner = self._truth(source, test.operand, depth)
            return None if inner is None else not inner
        if isinstance(test, ast.BoolOp):
            parts, decisive = (
                [self._truth(source, part, depth) for part in test.values],
                isinstance(test.op, ast.Or),
            )
            return decisive if decisive in parts else None if None in parts else not decisive
        if isinstance(test, ast.Call) and last_name(test.func) == "hasattr" and len(test.args) == 2:
            name = string_value(test.args[1])
            is_new = name in _NEW_ATTRIBUTES or (name, last_name(test.args[0])) == ("profiler", "torch")
            return is_new or None
        if isinstance(test, ast.Call) and last_name(test.func) == "kineto_available":
            return True
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.In | ast.NotIn):
            is_new = string_value(test.left) in _NEW_ATTRIBUTES
            return isinstance(test.ops[0], ast.In) if is_new else None
        if definition := self._definition(source, test):
            return self._truth(source, definition, depth + 1) if depth < 5 else None
        return truth_today(test, partial(self._definition, source))
