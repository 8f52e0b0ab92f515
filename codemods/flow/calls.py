"""Calls, for the flow analysis: of the project's functions, the profiler's, and the standard library's."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from codemods.flow import old_api
from codemods.flow.library import Library
from codemods.flow.objects import decorators
from codemods.flow.values import (
    EMPTY,
    UNKNOWN,
    UNRELATED,
    Box,
    Class,
    Definition,
    External,
    Function,
    FunctionNode,
    Getter,
    Instance,
    Method,
    ObjectKind,
    Option,
    Partial,
    Simple,
    Site,
    Tracked,
    Value,
    Values,
    Word,
    just,
    of_type,
    tracked,
    union,
)
from codemods.names.scopes import FUNCTIONS
from codemods.source import Source, last_name

if TYPE_CHECKING:
    from codemods.flow.engine import Flow

_TAKING_PARTS = ("add", "append", "extend", "insert", "append_cpu_child", "set_cpu_parent")


@dataclass(slots=True)
class Given:
    """The values of a call's arguments."""

    positional: list[Values] = field(default_factory=list)
    named: dict[str, Values] = field(default_factory=dict)
    spread: Values = EMPTY
    """What `*args` and `**kwargs` hold, which may go to any parameter."""
    mappings: Values = EMPTY
    """What stands after `**`."""
    options: Values = EMPTY
    """The keywords of the profiler's among them all, as in `Box.options`."""
    nodes: list[ast.expr] = field(default_factory=list)
    """The expressions of `positional`, if the call writes them out."""

    def at(self, position: int) -> Values:
        return self.positional[position] if position < len(self.positional) else self.spread

    def node_at(self, position: int) -> ast.expr | None:
        return self.nodes[position] if position < len(self.nodes) else None

    def everything(self) -> Values:
        return self.spread.union(*self.positional, *self.named.values())


def _is_test(source: Source) -> bool:
    name = source.path.stem
    return name.startswith("test_") or name.endswith("_test") or source.path.parent.name in ("test", "tests")


class Calls:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow
        self._library = Library(flow)
        self._declared: dict[ast.arg, Values] = {}
        self._tests = set(filter(_is_test, flow.files))
        self._given_away: set[Function] = set()
        self.definitions: dict[ast.AST, Definition] = {}

    def _definition(self, node: FunctionNode) -> Definition:
        if node not in self.definitions:
            self.definitions[node] = Definition(self._flow.source, node, decorators(node))
        return self.definitions[node]

    def definition_around(self, node: ast.AST) -> Definition | None:
        functions = (
            parent for _, parent in self._flow.source.ancestry(node) if isinstance(parent, FUNCTIONS)
        )
        return next(map(self._definition, functions), None)

    def define(self, node: FunctionNode) -> Function:
        flow, definition = self._flow, self._definition(node)
        positional = list(definition.positional)
        defaults: list[tuple[ast.arg, ast.expr | None]] = []
        defaults += zip(positional[::-1], node.args.defaults[::-1], strict=False)
        defaults += zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        for parameter in (*positional, *node.args.kwonlyargs):
            if declared := flow.statements.declared(parameter.annotation):
                self._declared[parameter] = declared
                self._bind(parameter, declared)
        for parameter, default in defaults:
            if default is not None:
                self._bind(parameter, flow.evaluate(default))
        flow.add(definition.returns, flow.statements.declared(getattr(node, "returns", None)))
        owner = flow.source.parents[node]
        if isinstance(owner, ast.ClassDef) and positional and "staticmethod" not in definition.decorators:
            cls = flow.objects.class_at(owner)
            self._bind(
                positional.pop(0), just(cls if "classmethod" in definition.decorators else cls.instance)
            )
        # Each mock.patch decorator passes one argument, the lowest first.
        applied = [(item, flow.evaluate(item)) for item in reversed(getattr(node, "decorator_list", []))]
        patches = [
            values
            for item, values in applied
            if last_name(getattr(item, "func", item)) in ("patch", "object")
        ]
        for parameter, values in zip(positional, patches, strict=False):
            self._bind(parameter, just(*tracked(values, ObjectKind.MOCK)))
        return definition.bound_to(None)

    def _bind(self, parameter: ast.arg, values: Values) -> None:
        flow = self._flow
        if parameter in self._declared:
            values = flow.statements.with_declared(values, self._declared[parameter])
        flow.add(flow.cell_of[parameter], values)

    def called_from_outside(self, values: Values) -> None:
        for value in values:
            if isinstance(value, Function) and value not in self._given_away:
                self._given_away.add(value)
                value.definition.is_exposed = True
                self.pass_anywhere(value, UNKNOWN)

    def pass_anywhere(self, function: Function, values: Values) -> None:
        self._pass(function, Given(spread=values, options=UNKNOWN))

    def assume_outside_callers(self) -> None:
        """A function that the project never calls, or only tests, is there for someone else to call."""
        for node, definition in self.definitions.items():
            definition.is_exposed |= not definition.is_called_in_earnest
            if not definition.is_called:
                is_method = isinstance(definition.source.parents[node], ast.ClassDef)
                receiver = [EMPTY] if is_method and "staticmethod" not in definition.decorators else []
                self._pass(definition.bound_to(None), Given(receiver, spread=UNKNOWN, options=UNKNOWN))

    def evaluate(self, node: ast.Call) -> Values:
        flow = self._flow
        callees = flow.evaluate(node.func)
        given, is_counted = Given(), True
        for argument in node.args:
            values = flow.evaluate(argument)
            is_counted = is_counted and not isinstance(argument, ast.Starred)
            if is_counted:
                given.positional.append(values)
                given.nodes.append(argument)
            else:
                given.spread |= values
        for keyword in node.keywords:
            values = flow.evaluate(keyword.value)
            if keyword.arg is None:
                given.mappings |= values
                given.spread |= flow.objects.items(values, by_key=True)
                given.options |= flow.objects.options_of(values)
            else:
                given.named[keyword.arg] = values
                if keyword.arg in old_api.OPTION_NAMES:
                    given.options |= just(Option(keyword.arg, flow.source, keyword, keyword.value))
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("format", "format_map"):
            formatted = self._library.format(node.func, node, given)
            if formatted is not None:
                return formatted
        if given.mappings:
            flow.lookups.open(given.mappings, node)
        return self.call_with(callees, node, given)

    def call(self, callees: Values, node: ast.AST, *arguments: Values) -> Values:
        return self.call_with(callees, node, Given(list(arguments))) if callees else EMPTY

    def call_with(self, callees: Values, node: ast.AST, given: Given) -> Values:
        return union([self._call_one(callee, node, given) for callee in callees if callee is not Simple.NONE])

    def _call_one(self, callee: Value, node: ast.AST, given: Given) -> Values:
        flow = self._flow
        modelled = None
        if isinstance(callee, Function):
            return self._call_function(callee, node, given)
        if isinstance(callee, External):
            modelled = self._library.function(callee.name, node, given)
        elif isinstance(callee, Method):
            modelled = self._method(callee, node, given)
        elif isinstance(callee, Class):
            return self._construct(callee, node, given)
        elif isinstance(callee, Site):
            return self._construct_profilers(callee, node, given)
        elif isinstance(callee, Partial):
            return self._call_partial(callee, node, given)
        elif isinstance(callee, Getter):
            return flow.lookups.through_getter(callee, given.at(0))
        elif isinstance(callee, Instance):
            methods = flow.objects.attribute(just(callee), "__call__", node)
            return self.call_with(methods - just(*of_type(Instance, methods)), node, given)
        elif isinstance(callee, Tracked):
            return union(given.positional) if callee.kind is ObjectKind.LABEL else UNRELATED
        return flow.unseen.call(callee, node, given) if modelled is None else modelled

    def _call_function(self, function: Function, node: ast.AST, given: Given) -> Values:
        flow, definition = self._flow, function.definition
        definition.is_called = True
        if definition.source in self._tests or flow.source not in self._tests:
            definition.is_called_in_earnest = True
        if isinstance(node, ast.Call) and node in flow.source.parents:
            definition.callers[node] = flow.source
        self._pass(function, given)
        return flow.read(definition.returns)

    def _call_partial(self, partial: Partial, node: ast.AST, given: Given) -> Values:
        read = self._flow.read
        callees = read(partial.callees)
        if nested := of_type(Partial, callees):
            self._flow.escape(just(*nested), node, "is passed through nested functools.partial calls")
            callees = callees - just(*nested) | UNKNOWN
        together = Given(
            [*map(read, partial.positional), *given.positional],
            {name: read(cell) for name, cell in partial.named.items()} | given.named,
            read(partial.spread) | given.spread,
            given.mappings,
            read(partial.options) | given.options,
        )
        return self.call_with(callees, node, together)

    def _method(self, method: Method, node: ast.AST, given: Given) -> Values | None:
        owner, name = method.owner, method.name
        if isinstance(owner, Box):
            return self._library.method(owner, name, node, given)
        if isinstance(owner, Word):
            return self._library.word_method(owner, name, given)
        if not isinstance(owner, Tracked) or owner.kind in old_api.FIELDS_OF:
            return self._library.fields_method(owner, name, node, given)
        flow = self._flow
        if owner.kind is ObjectKind.TEXT and name == "write":  # a stream that holds a table already
            return None
        if owner.kind is ObjectKind.TEXT and isinstance(node, ast.Call) and old_api.is_layout_only(node):
            return just(owner) if name == "replace" else flow.objects.box(node, just(owner))
        if name == "__init__":
            self._construct_profilers(owner.site, node, given)
        elif name == "sort":
            self.call(given.named.get("key", EMPTY), node, flow.objects.items(just(owner)))
        elif name in _TAKING_PARTS:
            parts = union(given.positional)
            flow.add(owner.site.parts, flow.objects.items(parts) if name == "extend" else parts)
        result = old_api.METHODS.get(owner.kind, {}).get(name)
        return flow.objects.result(result, owner, node) if result else UNRELATED

    def _pass(self, function: Function, given: Given) -> None:
        flow, signature = self._flow, function.definition.node.args
        arguments = (
            given.positional if function.receiver is None else [just(function.receiver), *given.positional]
        )
        positional = function.definition.positional
        for parameter, values in zip(positional, arguments, strict=False):
            self._bind(parameter, values)
        named = [*positional[len(arguments) :], *signature.kwonlyargs]
        for parameter in named:
            if values := given.named.get(parameter.arg, given.spread):
                self._bind(parameter, values)
        if signature.vararg:
            rest = given.spread.union(*arguments[len(positional) :])
            self._bind(signature.vararg, flow.objects.box(signature.vararg, rest))
        if signature.kwarg:
            taken = {parameter.arg for parameter in named}
            rest = given.spread.union(*(values for name, values in given.named.items() if name not in taken))
            keywords = flow.objects.box(signature.kwarg, rest, UNRELATED)
            options = (key for key in given.options if not isinstance(key, Option) or key.name not in taken)
            flow.objects.add_options(keywords, just(*options))
            self._bind(signature.kwarg, keywords)

    def _construct(self, cls: Class, node: ast.AST, given: Given) -> Values:
        objects, instance = self._flow.objects, just(cls.instance)
        classes = of_type(Class, objects.lineage(cls))
        has_constructor = any("__init__" in objects.own_members(base) for base in classes)
        fields = [] if has_constructor else list(_annotated_fields(reversed(classes)))
        for at, name in enumerate(fields):  # a dataclass or a NamedTuple
            objects.set_attribute(instance, name, given.named.get(name, given.at(at)), node)
        if not fields:
            self.call_with(objects.attribute(instance, "__init__", node), node, given)
        return instance

    def _construct_profilers(self, site: Site, node: ast.AST, given: Given) -> Values:
        flow = self._flow
        if isinstance(node, ast.Call) and node in flow.source.parents:
            site.calls[node] = flow.source
        if site.kind is ObjectKind.TORCH_PROFILE:
            handlers = given.named.get("on_trace_ready", EMPTY)
            self.call(handlers | just(*of_type(Function, given.spread)), node, just(site.made()))
        if site.kind is ObjectKind.EVENTS and given.positional:
            items = flow.objects.items(given.positional[0])
            flow.add(site.parts, items)
            return just(site.made(ObjectKind.ROWS if tracked(items, ObjectKind.ROW) else ObjectKind.EVENTS))
        return just(site.made())


def _annotated_fields(classes: Iterable[Class]) -> Iterator[str]:
    for cls in classes:
        for statement in cls.node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                yield statement.target.id
