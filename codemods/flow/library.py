"""How built-ins, containers and a few standard modules pass values on. None means "not modelled"."""

import ast
from typing import TYPE_CHECKING, Any

from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    USE_CUDA,
    Box,
    Class,
    External,
    Getter,
    Partial,
    Site,
    Super,
    Thing,
    Values,
    just,
    tracked,
    union,
)
from codemods.names.project import Module
from codemods.source import string_value

if TYPE_CHECKING:
    from codemods.flow.calls import Keywords
    from codemods.flow.engine import Flow

_SAME_ITEMS = {
    *("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter"),
    *("itertools.chain", "itertools.islice", "collections.deque", "tqdm.tqdm", "tqdm.auto.tqdm"),
}
_SELECTING = {"filter", "itertools.takewhile", "itertools.dropwhile", "heapq.nlargest", "heapq.nsmallest"}
_DICTS = {"dict", "collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
_HARMLESS = {
    *("print", "len", "isinstance", "issubclass", "hasattr", "bool", "id", "any", "all", "range"),
    *(
        "int",
        "float",
        "round",
        "abs",
        "callable",
        "pprint.pprint",
        "IPython.display.display",
        "display",
        "open",
    ),
}
_AS_TEXT = {"str", "repr", "format"}


class Library:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow

    def function(self, name: str, node: Any, arguments: list[Values], keywords: "Keywords") -> Values | None:
        flow, objects = self._flow, self._flow.objects
        if not isinstance(node, ast.Call):
            return None
        spread = keywords.get(None, EMPTY)
        first, second = [*arguments, spread, spread][:2]
        key = keywords.get("key", EMPTY)
        if name in _HARMLESS:
            return UNRELATED
        if name in _AS_TEXT:
            return flow.as_text(first) or UNRELATED
        if name in _SAME_ITEMS or name in _SELECTING:
            selecting = name in _SELECTING
            items = objects.items(
                second if selecting else union(arguments) | spread if "chain" in name else first
            )
            flow.calls.call(key | (first if selecting and "heapq" not in name else EMPTY), node, [items])
            return objects.box(node, items)
        if name in ("min", "max", "next"):
            items = union(arguments) if len(arguments) > 1 and name != "next" else objects.items(first)
            flow.calls.call(key, node, [items])
            return items | keywords.get("default", EMPTY) | (second if name == "next" else EMPTY)
        if name == "sum":
            items = objects.items(first)
            lists = (
                objects.box(node, objects.items(items)) if any(isinstance(v, Box) for v in second) else EMPTY
            )
            return lists or just(*tracked(items | second, Thing.TIME, Thing.ROW)) or UNRELATED
        if name == "map":
            return objects.box(
                node, flow.calls.call(first, node, [objects.items(one) for one in arguments[1:]])
            )
        if name in ("enumerate", "zip"):
            if spread:
                return objects.box(node, objects.box((node, "row"), objects.items(spread)))
            parts = (
                [UNRELATED, objects.items(first)]
                if name == "enumerate"
                else list(map(objects.items, arguments))
            )
            return objects.box(node, objects.tuple_of(node, parts))
        if name == "itertools.chain.from_iterable":
            return objects.box(node, objects.items(objects.items(first)))
        if name == "itertools.groupby":
            items = objects.items(first)
            keys = flow.calls.call(key | second, node, [items])
            return objects.box(node, objects.tuple_of(node, [keys, objects.box((node, "group"), items)]))
        if name in _DICTS:
            return self._dictionary(name, node, arguments, keywords)
        return self._other(name, node, arguments, keywords)

    def _dictionary(self, name: str, node: ast.Call, arguments: list[Values], keywords: "Keywords") -> Values:
        objects = self._flow.objects
        made = objects.box(node, EMPTY, EMPTY)
        if name.endswith("defaultdict") and arguments:
            factories, arguments = arguments[0], arguments[1:]
            for factory in factories:
                if isinstance(factory, External) and factory.name in ("list", "set", "dict"):
                    default = objects.box((node, "default"), EMPTY, EMPTY if factory.name == "dict" else None)
                else:
                    default = self._flow.calls.call(just(factory), node.args[0], [])
                objects.fill(made, default, node)
        self._update(made, node, arguments, keywords)
        return made

    def _update(self, target: Values, node: ast.Call, arguments: list[Values], keywords: "Keywords") -> None:
        objects = self._flow.objects
        objects.fill(target, union(keywords.values()), node, UNRELATED)
        for other in union(arguments):
            if isinstance(other, Box) and other.is_dict:
                objects.fill(
                    target, objects.items(just(other), by_key=True), node, objects.items(just(other))
                )
            else:
                pairs = objects.items(just(other))
                objects.fill(target, objects.items(pairs, 1), node, objects.items(pairs, 0))

    def _other(
        self, name: str, node: ast.Call, arguments: list[Values], keywords: "Keywords"
    ) -> Values | None:
        flow, objects = self._flow, self._flow.objects
        attribute = string_value(node.args[1]) if len(arguments) > 1 else None
        if name == "getattr" and attribute:
            return objects.attribute(arguments[0], attribute, node) | union(arguments[2:])
        if name == "setattr" and attribute:
            objects.set_attribute(arguments[0], attribute, union(arguments[2:]), node)
            return NONE
        if name == "importlib.import_module" and node.args and (dotted := string_value(node.args[0])):
            module = flow.project.find(dotted, flow.source.path)
            return just(module) if isinstance(module, Module) else None
        if name == "super":
            owners = (parent for _, parent in flow.source.ancestry(node) if isinstance(parent, ast.ClassDef))
            return next((just(Super(Class(flow.source, owner))) for owner in owners), UNKNOWN)
        if name == "typing.cast" and len(arguments) == 2:
            return flow.declared(node.args[0]) | just(*tracked(arguments[1])) or arguments[1]
        if name in ("contextlib.nullcontext", "contextlib.suppress"):
            return objects.box(node, arguments[0] if arguments and "null" in name else NONE)
        if name == "operator.attrgetter":
            return just(Getter(node))
        if name == "collections.namedtuple":
            return just(External("a.NamedTuple"))
        if name == "functools.partial" and arguments and None not in keywords:
            partial = Partial(node)
            for where, values in (*enumerate(arguments), *keywords.items()):
                flow.add((where, partial), values)
            for site in (value for value in arguments[0] if isinstance(value, Site)):
                site.partials[node] = flow.source
            return just(partial)
        return None

    def method(
        self, box: Box, name: str, node: Any, arguments: list[Values], keywords: "Keywords"
    ) -> Values | None:
        objects, owner = self._flow.objects, just(box)
        last = arguments[-1] if arguments else keywords.get(None, EMPTY)
        stored = objects.items(owner, by_key=True)
        if name in ("append", "appendleft", "add", "insert"):
            objects.fill(owner, last, node)
        elif name == "extend" or (name == "update" and not box.is_dict):
            objects.fill(owner, objects.items(last), node)
        elif name == "update":
            self._update(owner, node, arguments, keywords)
        elif name == "sort":
            self._flow.calls.call(keywords.get("key", EMPTY), node, [stored])
        elif name in ("get", "pop", "popleft", "setdefault"):
            default = union(arguments[1:])
            if name == "setdefault":
                objects.fill(owner, default, node, union(arguments[:1]))
            return stored - USE_CUDA | default
        elif name in ("copy", "keys"):
            return owner
        elif name == "values":
            return objects.box(node, stored)
        elif name == "items":
            return objects.box(node, objects.tuple_of(node, [objects.items(owner), stored]))
        elif name not in ("clear", "reverse", "remove", "discard", "index", "count", "__exit__"):
            return stored if name == "__enter__" else None
        return NONE
