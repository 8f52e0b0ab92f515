"""Calls, for the flow analysis: of the project's functions, the profiler's, and the standard library's."""

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from codemods.flow import old_api
from codemods.flow.library import Library
from codemods.flow.objects import decorators
from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    USE_CUDA,
    Box,
    Class,
    External,
    Function,
    Getter,
    Instance,
    Method,
    Partial,
    Site,
    Thing,
    Tracked,
    Unread,
    Values,
    just,
    tracked,
    union,
)
from codemods.source import Source, last_name, string_value

if TYPE_CHECKING:
    from codemods.flow.engine import Flow

Keywords = dict[str | None, Values]
"""Under None: the values of `*args` and `**kwargs`, which may go to any parameter."""
_LOGGING = ("info", "debug", "warning", "error", "critical", "exception", "log")
_PRINTING = {*_LOGGING, "write", "print", "add_text", "echo"}


def _is_test(source: Source) -> bool:
    name = source.path.stem
    return name.startswith("test_") or name.endswith("_test") or source.path.parent.name in ("test", "tests")


def _parameters(node: Any) -> list[ast.arg]:
    return [*node.args.posonlyargs, *node.args.args]


class Calls:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow
        self._library = Library(flow)
        self._declared: dict[ast.arg, Values] = {}
        self._functions: dict[Any, Function] = {}
        self._called: set[Any] = set()
        self._called_in_earnest: set[Any] = set()
        self._given_away: set[Function] = set()
        self.exposed: set[Function] = set()
        """Functions that code outside the analysis may call."""

    def define(self, node: Any) -> Function:
        flow = self._flow
        function = self._functions[node] = Function(flow.source, node)
        positional = _parameters(node)
        defaults = [*zip(positional[::-1], node.args.defaults[::-1], strict=False)]
        defaults += zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        for parameter in (*positional, *node.args.kwonlyargs):
            self._declared[parameter] = declared = flow.declared(parameter.annotation)
            self._bind(function, parameter, declared)
        for parameter, default in defaults:
            if default is not None:
                self._bind(function, parameter, flow.evaluate(default))
        flow.add(("returns", node), flow.declared(getattr(node, "returns", None)))
        owner = flow.source.parents[node]
        if isinstance(owner, ast.ClassDef) and positional and "staticmethod" not in decorators(node):
            cls = Class(flow.source, owner)
            self._bind(
                function, positional.pop(0), just(cls if "classmethod" in decorators(node) else Instance(cls))
            )
        # Each mock.patch decorator passes one argument, the lowest first.
        applied = [(one, flow.evaluate(one)) for one in reversed(getattr(node, "decorator_list", []))]
        patches = [
            values for one, values in applied if last_name(getattr(one, "func", one)) in ("patch", "object")
        ]
        for parameter, values in zip(positional, patches, strict=False):
            self._bind(function, parameter, just(*tracked(values, Thing.MOCK)))
        return function

    def _bind(self, function: Function, parameter: ast.arg, values: Values) -> None:
        declared = self._declared.get(parameter, EMPTY)
        self._flow.add(
            self._flow.binding(function.source, parameter), self._flow.with_declared(values, declared)
        )

    def called_from_outside(self, values: Values) -> None:
        for function in (value for value in values if isinstance(value, Function)):
            if function not in self._given_away:
                self._given_away.add(function)
                self.exposed.add(function)
                self._pass(function, [], {None: UNKNOWN})

    def assume_outside_callers(self) -> None:
        """A function that the project never calls, or only tests, is there for someone else to call."""
        for node, function in self._functions.items():
            if node not in self._called_in_earnest:
                self.exposed.add(function)
            if node not in self._called:
                is_method = isinstance(function.source.parents[node], ast.ClassDef)
                skips_first = is_method and "staticmethod" not in decorators(node)
                self._pass(function, [EMPTY] * skips_first, {None: UNKNOWN})

    def evaluate(self, node: ast.Call) -> Values:
        flow = self._flow
        callees = flow.evaluate(node.func)
        arguments: list[Values] = []
        keywords: Keywords = {}
        for argument in node.args:
            values = flow.evaluate(argument)
            if isinstance(argument, ast.Starred) or None in keywords:
                keywords[None] = keywords.get(None, EMPTY) | values
            else:
                arguments.append(values)
        for keyword in node.keywords:
            values = flow.evaluate(keyword.value)
            if keyword.arg is None:
                values = keywords.get(None, EMPTY) | flow.objects.items(values, by_key=True)
            keywords[keyword.arg] = values | USE_CUDA if keyword.arg == "use_cuda" else values
        return self.call(callees, node, arguments, keywords)

    def call(
        self, callees: Values, node: Any, arguments: list[Values], keywords: Keywords | None = None
    ) -> Values:
        return union(self._call_one(callee, node, arguments, keywords or {}) for callee in callees - NONE)

    def _call_one(self, callee: Any, node: Any, arguments: list[Values], keywords: Keywords) -> Values:
        flow = self._flow
        if isinstance(callee, Function):
            self._called.add(callee.node)
            if _is_test(callee.source) or not _is_test(flow.source):
                self._called_in_earnest.add(callee.node)
            self._pass(callee, arguments, keywords)
            return flow.read(("returns", callee.node))
        if isinstance(callee, Class):
            return self._construct(callee, node, arguments, keywords)
        if isinstance(callee, Site):
            return self._construct_old(callee, node, arguments, keywords)
        if isinstance(callee, Partial):
            given = [flow.read((at, callee)) for at in range(len(callee.call.args))]
            named = {keyword.arg: flow.read((keyword.arg, callee)) for keyword in callee.call.keywords}
            inner = just(*(value for value in given[0] if not isinstance(value, Partial)))
            nested = UNKNOWN if inner != given[0] else EMPTY
            return self.call(inner | nested, node, [*given[1:], *arguments], named | keywords)
        if isinstance(callee, Getter) and arguments:
            flow.add(("applied to", callee.call), arguments[0])
            names = filter(None, map(string_value, callee.call.args))
            return union(flow.objects.attribute(arguments[0], name, node) for name in names)
        if isinstance(callee, Instance):
            methods = flow.objects.attribute(just(callee), "__call__", node)
            return self.call(
                just(*(m for m in methods if not isinstance(m, Instance))), node, arguments, keywords
            )
        if isinstance(callee, Method) and isinstance(callee.owner, Tracked):
            return self._tracked_method(callee.owner, callee.name, node, arguments, keywords)
        if isinstance(callee, Tracked):
            return union(arguments) if callee.thing is Thing.LABEL else UNRELATED
        modelled = None
        if isinstance(callee, External):
            modelled = self._new_api(callee.name, node, keywords) or self._library.function(
                callee.name, node, arguments, keywords
            )
        elif isinstance(callee, Method) and isinstance(callee.owner, Box):
            modelled = self._library.method(callee.owner, callee.name, node, arguments, keywords)
        return self._unknown(callee, node, arguments, keywords) if modelled is None else modelled

    def _pass(self, function: Function, arguments: list[Values], keywords: Keywords) -> None:
        flow, signature = self._flow, function.node.args
        arguments = arguments if function.receiver is None else [just(function.receiver), *arguments]
        positional, anywhere = _parameters(function.node), keywords.get(None, EMPTY)
        for parameter, values in zip(positional, arguments, strict=False):
            self._bind(function, parameter, values)
        named = [*positional[len(arguments) :], *signature.kwonlyargs]
        for parameter in named:
            self._bind(function, parameter, keywords.get(parameter.arg, anywhere) - USE_CUDA)
        if signature.vararg:
            rest = union(arguments[len(positional) :]) | anywhere
            self._bind(function, signature.vararg, flow.objects.box(signature.vararg, rest))
        if signature.kwarg:
            taken = {parameter.arg for parameter in named}
            rest = union(values for name, values in keywords.items() if name not in taken)
            self._bind(function, signature.kwarg, flow.objects.box(signature.kwarg, rest, UNRELATED))

    def _construct(self, cls: Class, node: Any, arguments: list[Values], keywords: Keywords) -> Values:
        flow, instance = self._flow, just(Instance(cls))
        classes = [member for member in flow.objects.lineage(cls) if isinstance(member, Class)]
        fields = [*_annotated_fields(reversed(classes))]
        if fields and not any("__init__" in flow.files[c.source].opened_by[c.node].bindings for c in classes):
            for at, name in enumerate(fields):  # a dataclass or a NamedTuple
                values = (
                    arguments[at] if at < len(arguments) else keywords.get(name, keywords.get(None, EMPTY))
                )
                flow.objects.set_attribute(instance, name, values, node)
        else:
            self.call(flow.objects.attribute(instance, "__init__", node), node, arguments, keywords)
        return instance

    def _construct_old(self, site: Site, node: Any, arguments: list[Values], keywords: Keywords) -> Values:
        flow, thing = self._flow, old_api.OLD_CLASSES[site.reference.old]
        if isinstance(node, ast.Call):
            site.calls[node] = flow.source
        made = just(Tracked(thing, site))
        if thing is Thing.EVENTS and arguments:
            items = flow.objects.items(arguments[0])
            flow.add(("made from", site), items)
            return just(Tracked(Thing.ROWS, site)) if tracked(items, Thing.ROW) else made
        return made

    def _new_api(self, name: str, node: Any, keywords: Keywords) -> Values | None:
        if name not in old_api.NEW_CALLABLES:
            return None
        made = just(Tracked(old_api.NEW_CALLABLES[name], None))
        self.call(keywords.get("on_trace_ready", EMPTY), node, [made])
        return made

    def _tracked_method(
        self, owner: Tracked, name: str, node: Any, arguments: list[Values], keywords: Keywords
    ) -> Values:
        flow = self._flow
        if name == "sort":
            self.call(keywords.get("key", EMPTY), node, [flow.objects.items(just(owner))])
        elif name in ("add", "append", "extend", "insert", "append_cpu_child", "set_cpu_parent"):
            given = union(arguments)
            flow.add(("made from", owner.site), flow.objects.items(given) if name == "extend" else given)
        result = old_api.METHODS.get(owner.thing, {}).get(name)
        return flow.objects.result(result, owner, node) if result else UNRELATED

    def _unknown(self, callee: Any, node: Any, arguments: list[Values], keywords: Keywords) -> Values:
        flow = self._flow
        given = union([*arguments, *keywords.values()])
        name = last_name(node.func) if isinstance(node, ast.Call) else ""
        if name == "enter_context" and arguments:
            return flow.objects.entered(arguments[0], node)
        if name in ("format", "join"):
            return flow.as_text(given | flow.objects.contents(given)) or UNRELATED
        if not isinstance(callee, Unread) and (name in _PRINTING or name.startswith("assert")):
            return UNRELATED
        flow.objects.hand_over(
            callee, given, node, f"is passed to {name or 'a call'}(), which we cannot follow"
        )
        if isinstance(callee, Unread):
            return just(callee)
        dotted = callee.name if isinstance(callee, External) else ""
        is_foreign_class = dotted.rpartition(".")[2][:1].isupper() and not dotted.startswith("torch")
        return UNRELATED if is_foreign_class or name == "parse_args" else UNKNOWN


def _annotated_fields(classes: Any) -> Iterator[str]:
    for cls in classes:
        for statement in cls.node.body:
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                yield statement.target.id
