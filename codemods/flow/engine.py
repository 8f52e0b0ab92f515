"""Follows values through a project, to a fixed point.

Each binding, field, container and function result is a cell that only ever gains values. A statement
is evaluated again whenever a cell that it read has grown.
"""

import ast
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from codemods.flow import old_api
from codemods.flow.calls import Calls
from codemods.flow.objects import Objects
from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    USE_CUDA,
    Box,
    Class,
    External,
    Instance,
    Partial,
    Simple,
    Site,
    Thing,
    Tracked,
    Values,
    just,
    tracked,
    union,
)
from codemods.names.project import Module, Project
from codemods.names.references import PROFILE, References, shimmed
from codemods.names.scopes import Binding, Scopes
from codemods.source import Source, last_name, string_value
from opscope_compat.moves import OLD_MODULES

_CONTAINER_TYPES = {"list", "sequence", "iterable", "iterator", "set", "collection", "dict", "mapping"}
MAX_VALUES = 48
"""Further values in one cell count as handed to unknown code, or a large project would take cubic time."""


class Escape(NamedTuple):
    source: Source
    node: ast.AST
    how: str


def _may_be_lost(value: Any) -> bool:
    return not isinstance(value, Tracked | Site | Simple)


def _key_mark(key: ast.expr) -> Values:
    return USE_CUDA if string_value(key) == "use_cuda" else EMPTY


class Flow:
    def __init__(self, project: Project, references: References, files: Iterable[Scopes]) -> None:
        self.project = project
        self.references = references
        self.files = {scopes.source: scopes for scopes in files}
        self.sites = {
            reference.expression: Site(reference)
            for reference in references.all
            if reference.old in old_api.OLD_CLASSES
        }
        self._passed_on = {
            one.expression: shimmed(one.old) for one in references.all if one.old in OLD_MODULES
        }
        """Old modules that are used as values, and so will be the shim's."""
        self.values: dict[ast.AST, Values] = {}
        self.escapes: dict[Escape, set[Any]] = {}
        """Where values reach code that we cannot see."""
        self.unread_meetings: dict[Module, Values] = defaultdict(frozenset)
        """What is handed to files that are not analysed yet."""
        self.printed: dict[tuple[Source, Any], set[Tracked]] = defaultdict(set)
        """The profilers that each statement turns into text."""
        self.believed: set[Tracked] = set()
        """What an annotation says of an object whose origin we cannot see."""
        self.objects = Objects(self)
        self.calls = Calls(self)
        self._cells: dict[Hashable, Values] = {}
        self._readers: dict[Hashable, dict[tuple[Source, Any], None]] = defaultdict(dict)
        self._pending = {
            (source, node): None
            for source in self.files
            for node in source.nodes
            if isinstance(node, ast.stmt)
        }
        self._running: tuple[Source, Any]
        self.source: Source
        self._settle()
        self.calls.assume_outside_callers()
        self._settle()

    def _settle(self) -> None:
        while self._pending:
            batch, self._pending = self._pending, {}
            for self._running in batch:
                self.source, statement = self._running
                self._execute(statement)

    def read(self, cell: Hashable) -> Values:
        self._readers[cell][self._running] = None
        return self._cells.get(cell, EMPTY)

    def peek(self, cell: Hashable) -> Values:
        return self._cells.get(cell, EMPTY)

    def add(self, cell: Hashable, values: Values) -> None:
        known = self._cells.get(cell, EMPTY)
        new = values - known
        if len(known) + len(new) > MAX_VALUES and (lost := just(*filter(_may_be_lost, new))):
            new = (new - lost | UNKNOWN) - known
            self.escape(lost, self._running[1], "goes where too many other objects go to be followed")
        if new:
            self._cells[cell] = known | new
            self._pending.update(self._readers.get(cell, ()))

    def escape(self, values: Values, node: ast.AST, how: str) -> None:
        key = Escape(self.source, node, how)
        if new := values - self.escapes.setdefault(key, set()):
            self.escapes[key] |= new
            self.calls.called_from_outside(new)

    def binding(self, source: Source, node: ast.AST) -> Binding | None:
        return self.files[source].binding_at.get(node)

    def enclosing_function(self, node: ast.AST) -> Any:
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
        return next((parent for _, parent in self.source.ancestry(node) if isinstance(parent, kinds)), None)

    def _execute(self, node: Any) -> None:
        if isinstance(node, ast.Assign):
            values = self.evaluate(node.value)
            for target in node.targets:
                self.assign(target, values)
        elif isinstance(node, ast.AnnAssign):
            declared = self.declared(node.annotation)
            self.assign(
                node.target, self.with_declared(self.evaluate(node.value) if node.value else EMPTY, declared)
            )
        elif isinstance(node, ast.AugAssign):
            self._augment(node)
        elif isinstance(node, ast.For | ast.AsyncFor):
            self.assign(node.target, self.objects.items(self.evaluate(node.iter)))
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                entered = self.objects.entered(self.evaluate(item.context_expr), item.context_expr)
                if item.optional_vars:
                    self.assign(item.optional_vars, entered)
        elif isinstance(node, ast.Return):
            self.add(
                ("returns", self.enclosing_function(node)), self.evaluate(node.value) if node.value else NONE
            )
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self.add(self.binding(self.source, node), just(self.calls.define(node)))
        elif isinstance(node, ast.ClassDef):
            self.add(self.binding(self.source, node), just(self.objects.define(node)))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if alias.name != "*" and (binding := self.binding(self.source, alias)):
                    self.add(binding, self._imported(binding))
        elif isinstance(node, ast.Match):
            self.escape(self.evaluate(node.subject), node.subject, "goes into a match statement")
            for guard in (case.guard for case in node.cases if case.guard):
                self.evaluate(guard)
        else:
            self._evaluate_children(node)

    def _imported(self, binding: Binding) -> Values:
        module, name = self.project.imported(binding)
        if isinstance(module, Module):
            return self.objects.of_module(module, name) if name else just(module)
        dotted = f"{module}.{name}" if name else module
        if self.references.is_fallback(binding, dotted) and len(binding.scope.all_of(binding.name)) > 1:
            return EMPTY
        if binding.is_class_member and dotted in (*OLD_MODULES, PROFILE):
            return just(External(shimmed(dotted)))
        return just(External(dotted))

    def _augment(self, node: ast.AugAssign) -> None:
        before, operand = self.evaluate(node.target), self.evaluate(node.value)
        self.objects.fill(just(*(v for v in before if isinstance(v, Box))), self.objects.items(operand), node)
        self.assign(node.target, before | just(*tracked(operand, Thing.TEXT, Thing.TIME)))

    def assign(self, target: Any, values: Values) -> None:
        if isinstance(target, ast.Name):
            self.add(self.binding(self.source, target), values)
        elif isinstance(target, ast.Attribute):
            self.objects.set_attribute(self.evaluate(target.value), target.attr, values, target)
        elif isinstance(target, ast.Subscript):
            values |= _key_mark(target.slice)
            self.objects.fill(self.evaluate(target.value), values, target, keys=self.evaluate(target.slice))
        elif isinstance(target, ast.Starred):
            self.assign(target.value, self.objects.box(target, values))
        else:
            exact = not any(isinstance(part, ast.Starred) for part in target.elts)
            for at, part in enumerate(target.elts):
                self.assign(part, self.objects.items(values, at if exact else None))

    def declared(self, annotation: ast.expr | None) -> Values:
        """The values that an annotation promises, as far as they are the profiler's or the project's."""
        if annotation is None:
            return EMPTY
        annotation = self.source.quoted.get(annotation, annotation)
        if isinstance(annotation, ast.BinOp):
            return self.declared(annotation.left) | self.declared(annotation.right)
        if isinstance(annotation, ast.Subscript):
            parts = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
            inner, generic = union(map(self.declared, parts)), last_name(annotation.value).lower()
            if generic in ("optional", "union", "annotated"):
                return inner
            if not inner or generic not in _CONTAINER_TYPES:
                return EMPTY
            return self.objects.box(
                annotation, inner, keys=UNRELATED if generic in ("dict", "mapping") else None
            )
        return union(map(self._instances, self.evaluate(annotation)))

    @staticmethod
    def _instances(cls: Any) -> Values:
        if isinstance(cls, Site):
            return just(Tracked(old_api.OLD_CLASSES[cls.reference.old], cls))
        if isinstance(cls, External) and cls.name in old_api.NEW_CALLABLES:
            return just(Tracked(old_api.NEW_CALLABLES[cls.name], None))
        return just(Instance(cls)) if isinstance(cls, Class) else EMPTY

    def with_declared(self, values: Values, declared: Values) -> Values:
        if values & UNKNOWN:
            self.believed.update(tracked(declared))
        return values - UNKNOWN | declared if declared else values

    def evaluate(self, node: Any) -> Values:
        site = self.sites.get(node)
        values: Values = getattr(self, f"_{type(node).__name__}", self._evaluate_children)(node)
        if site is not None and site.reference.is_patch:
            values = just(Tracked(Thing.MOCK, site))
        elif site is not None and last_name(getattr(node, "func", node)) != "hasattr":
            values = just(site) | (UNKNOWN if site.reference.pinned else EMPTY)
        elif node in self._passed_on:
            values = just(External(self._passed_on[node]))
        self.values[node] = values
        return values

    def _evaluate_children(self, node: ast.AST) -> Values:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNRELATED

    def _Constant(self, node: ast.Constant) -> Values:
        return NONE if node.value is None else UNRELATED

    def _Name(self, node: ast.Name) -> Values:
        scopes = self.files[self.source]
        bindings = scopes.reaching(node.id, node)
        if bindings:
            opaque = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
            return union(UNKNOWN if isinstance(b.node, opaque) else self.read(b) for b in bindings)
        return self.objects.from_stars(scopes, node.id) or just(External(node.id))

    def _Attribute(self, node: ast.Attribute) -> Values:
        return self.objects.attribute(self.evaluate(node.value), node.attr, node)

    def _Subscript(self, node: ast.Subscript) -> Values:
        container = self.evaluate(node.value)
        self.evaluate(node.slice)
        if isinstance(node.slice, ast.Slice):
            return self.objects.box(node, self.objects.items(container))
        position = node.slice.value if isinstance(node.slice, ast.Constant) else None
        position = position if isinstance(position, int) else None
        return self.objects.items(container, position, by_key=True) - USE_CUDA

    def _Call(self, node: ast.Call) -> Values:
        return self.calls.evaluate(node)

    def _Lambda(self, node: ast.Lambda) -> Values:
        function = self.calls.define(node)
        self.add(("returns", node), self.evaluate(node.body))
        return just(function)

    def _Tuple(self, node: ast.Tuple) -> Values:
        if any(isinstance(part, ast.Starred) for part in node.elts):
            return self._List(node)
        return self.objects.tuple_of(node, [self.evaluate(part) for part in node.elts])

    def _List(self, node: Any) -> Values:
        return self.objects.box(node, union(self.evaluate(part) for part in node.elts))

    _Set = _List

    def _Starred(self, node: ast.Starred) -> Values:
        return self.objects.items(self.evaluate(node.value))

    def _Dict(self, node: ast.Dict) -> Values:
        keys = union(self.evaluate(key) for key in node.keys if key)
        items = (
            self.evaluate(value) | _key_mark(key)
            if key
            else self.objects.items(self.evaluate(value), by_key=True)
            for key, value in zip(node.keys, node.values, strict=True)
        )
        return self.objects.box(node, union(items), keys)

    def _ListComp(self, node: Any) -> Values:
        for generator in node.generators:
            self.assign(generator.target, self.objects.items(self.evaluate(generator.iter)))
            for condition in generator.ifs:
                self.evaluate(condition)
        if isinstance(node, ast.DictComp):
            return self.objects.box(node, self.evaluate(node.value), self.evaluate(node.key))
        return self.objects.box(node, self.evaluate(node.elt))

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _IfExp(self, node: ast.IfExp) -> Values:
        self.evaluate(node.test)
        return self.evaluate(node.body) | self.evaluate(node.orelse)

    def _BoolOp(self, node: ast.BoolOp) -> Values:
        parts = [self.evaluate(part) for part in node.values]
        return union(parts) if isinstance(node.op, ast.Or) else parts[-1]  # `prof and prof.table()`

    def _BinOp(self, node: ast.BinOp) -> Values:
        operands = self.evaluate(node.left) | self.evaluate(node.right)
        if isinstance(node.op, ast.Mod):
            return self.as_text(operands | self.objects.contents(operands)) or UNRELATED
        if any(isinstance(value, Instance) for value in operands):
            self.escape(operands, node, "is given to an overloaded operator")
        lists = just(
            *(value for value in operands if isinstance(value, Box)), *tracked(operands, *old_api.ITEMS)
        )
        if lists:
            return self.objects.box(node, self.objects.items(lists | (operands & UNKNOWN)))
        whole = (Thing.TEXT,) if isinstance(node.op, ast.Div) else (Thing.TEXT, Thing.TIME)
        return just(*tracked(operands, *whole)) or UNRELATED

    def _JoinedStr(self, node: ast.JoinedStr) -> Values:
        fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
        for spec in (part.format_spec for part in fields if part.format_spec):
            self.evaluate(spec)
        return self.as_text(union(self.evaluate(part.value) for part in fields)) or UNRELATED

    def as_text(self, values: Values) -> Values:
        self.printed[self._running].update(tracked(values, Thing.PROFILE))
        printable = tracked(
            values, Thing.PROFILE, Thing.EVENTS, Thing.ROWS, Thing.EVENT, Thing.ROW, Thing.TEXT
        )
        return just(*(Tracked(Thing.TEXT, value.site) for value in printable))

    def _NamedExpr(self, node: ast.NamedExpr) -> Values:
        self.assign(node.target, values := self.evaluate(node.value))
        return values

    def _Await(self, node: ast.Await) -> Values:
        return self.evaluate(node.value)

    def _Yield(self, node: Any) -> Values:
        values = self.evaluate(node.value) if node.value else NONE
        values = self.objects.items(values) if isinstance(node, ast.YieldFrom) else values
        function = self.enclosing_function(node)
        self.add(("returns", function), self.objects.box(function, values))
        return UNKNOWN

    _YieldFrom = _Yield

    def within(self, values: Values, only: Container[Box] | None = None) -> Iterator[Any]:
        """The values, and everything inside those that are containers."""
        seen, pending = set(), list(values)
        while pending:
            value = pending.pop()
            if value not in seen:
                seen.add(value)
                yield value
                if isinstance(value, Box) and (only is None or value in only):
                    pending += self.peek(("items", value)) | self.peek(("keys", value))

    def ours_within(self, values: Values) -> Iterator[Any]:
        """As `within`, but past the containers that hold nothing of the profiler's, which are nearly all."""
        return self.within(values, self._boxes_of_ours)

    @cached_property
    def _boxes_of_ours(self) -> set[Box]:
        holders: dict[Any, list[Box]] = defaultdict(list)
        for cell, values in self._cells.items():
            if isinstance(cell, tuple) and cell[0] in ("items", "keys") and isinstance(cell[1], Box):
                for value in values:
                    holders[value].append(cell[1])
        found: set[Box] = set()
        pending: list[Any] = [value for value in holders if isinstance(value, Tracked | Site | Partial)]
        while pending:
            new = set(holders[pending.pop()]) - found
            found |= new
            pending += new
        return found
