"""Keeps a `try` around an import of torch a test for torch, and for nothing else.

`import opscope` loads no torch, so it goes before the `try`. An import of ours that does load torch stays
inside, and a plain one before the `try` is what fails if the package is missing.
"""

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count, takewhile
from typing import Any

from codemods.editing.plan import Plan
from codemods.editing.spelling import Changes, Import, SourceStatement
from codemods.source import Source, last_name

OURS = ("opscope", "opscope_compat")


class Probe(Import):
    """An import that is there only to fail if its package is missing."""

    comment = "# noqa: F401"


def loads_torch(target: str) -> bool:
    package = target.partition(".")[0]
    return package == "torch" or (package in OURS and target != package)


def _may_catch_import_error(caught: ast.expr | None) -> bool:
    if isinstance(caught, ast.Tuple):
        return any(map(_may_catch_import_error, caught.elts))
    known = getattr(builtins, last_name(caught), None) if caught else None
    return not isinstance(known, type) or issubclass(ModuleNotFoundError, known)


def _is_guard(node: Any) -> bool:
    if isinstance(node, ast.With):
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
        return any(_suppresses(call) for call in calls)
    return any(_may_catch_import_error(handler.type) for handler in getattr(node, "handlers", ()))


def _suppresses(call: ast.Call) -> bool:
    if "suppress" in last_name(call.func):
        return any(map(_may_catch_import_error, call.args))
    return any(last_name(error) in ("ImportError", "ModuleNotFoundError") for error in call.args)


def outermost_guard(source: Source, statement: Any) -> Any:
    """The `try` or `with` that would swallow an ImportError of `statement`, if any."""
    guard = None
    for child, parent in source.ancestry(statement):
        if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef):
            break
        if isinstance(parent, ast.If) and last_name(parent.test) == "TYPE_CHECKING" and child in parent.body:
            break
        if _is_guard(parent) and child in parent.body:
            guard = parent
    return guard


def _among_imports(source: Source, guard: Any) -> Any:
    """Where an import before `guard` goes: above plain definitions too, since below them linters object (E402)."""
    body = source.tree.body
    if guard not in body or not source.file.runs_in_order:
        return guard
    passed = list(takewhile(_only_defines, reversed(body[: body.index(guard)])))
    return passed[-1] if passed else guard


def _only_defines(statement: ast.stmt) -> bool:
    """As opposed to setting up `sys.path` or the environment, which an import may need."""
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, ast.Name) for target in statement.targets)
    if isinstance(statement, ast.AnnAssign):
        return isinstance(statement.target, ast.Name)
    return isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _targets(statement: Any, changes: Changes) -> Iterator[str]:
    """What a statement imports after the changes."""
    for alias in statement.names if isinstance(statement, ast.Import | ast.ImportFrom) else ():
        if alias in changes:
            yield from (new.target for new in changes[alias])
        elif isinstance(statement, ast.ImportFrom):
            yield f"{'.' * statement.level}{statement.module}.{alias.name}"
        else:
            yield alias.name


def keep_guards_true(
    plan: Plan, changes: dict[SourceStatement, Changes], added: dict[SourceStatement, list[Import]]
) -> dict[SourceStatement, list[Import]]:
    """`added`, with our imports moved out of guards, and with the probes that are needed."""
    return _Guards(plan, changes, added).result


class _Guards:
    def __init__(
        self, plan: Plan, changes: dict[SourceStatement, Changes], added: dict[SourceStatement, list[Import]]
    ) -> None:
        self._plan = plan
        self._changes = changes
        self.result: dict[SourceStatement, list[Import]] = defaultdict(list)
        places = sorted({**changes, **added}, key=lambda place: (place[1].lineno, place[1].col_offset))
        for source, statement in places:
            guard = outermost_guard(source, statement)
            for new in added.get((source, statement), ()):
                if new.target not in OURS:
                    self.result[source, statement].append(new)
                elif not any(
                    new in self.result.get((source, outer), ()) for _, outer in source.ancestry(statement)
                ):
                    self.result[source, _among_imports(source, guard) if guard else statement].append(new)
        for source, statement in places:
            if guard := outermost_guard(source, statement):
                self._keep_torch(source, statement)
                for package in sorted({new.target.partition(".")[0] for new in self._new(source, statement)}):
                    if package in OURS and not self._is_imported_before(source, guard, package):
                        self._probe(source, guard, package)

    def _new(self, source: Source, statement: Any) -> list[Import]:
        retargeted = self._changes.get((source, statement), {}).values()
        return [*chain.from_iterable(retargeted), *self.result.get((source, statement), ())]

    def _imported_by(self, source: Source, statement: Any) -> list[str]:
        beside = [new.target for new in self.result.get((source, statement), ())]
        return [*_targets(statement, self._changes.get((source, statement), {})), *beside]

    def _keep_torch(self, source: Source, statement: Any) -> None:
        """Without this, `HAS_TORCH = True` on the next line would hold with no torch."""
        if not any(map(loads_torch, _targets(statement, {}))):
            return
        block = source.block_of(statement)
        in_time = block[: block.index(statement) + 1]
        if not self._imported_by(source, statement):
            later = source.later_siblings(statement)
            in_time += takewhile(lambda other: isinstance(other, ast.Import | ast.ImportFrom), later)
        if not any(loads_torch(target) for other in in_time for target in self._imported_by(source, other)):
            self._probe(source, statement, "torch")

    def _is_imported_before(self, source: Source, guard: Any, package: str) -> bool:
        """By a statement that always runs first, and that nothing guards."""
        for node, _ in source.ancestry(guard):
            if not isinstance(node, ast.stmt) or outermost_guard(source, node):
                continue
            block = source.block_of(node)
            for earlier in block[: block.index(node) + 1]:
                if any(target.partition(".")[0] == package for target in self._imported_by(source, earlier)):
                    return True
        return False

    def _probe(self, source: Source, statement: Any, package: str) -> None:
        """It binds a name, which must not replace or shadow one that is in use."""
        scopes = self._plan.project.scopes(source)
        places = [place for place in (*self._changes, *self.result) if place[0] is source]
        new_names = {new.bound for place in places for new in self._new(*place) if not isinstance(new, Probe)}
        names = chain([package, f"_{package}"], (f"_{package}{number}" for number in count(2)))
        bound = next(name for name in names if not scopes.is_taken(name) and name not in new_names)
        if package in OURS:
            statement = _among_imports(source, statement)
        self.result[source, statement].append(Probe(None, package, bound))
