"""The values of expressions, for the flow analysis."""

import ast
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from codemods.flow import old_api, words
from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    Box,
    External,
    Instance,
    ObjectKind,
    Option,
    Site,
    Values,
    external,
    just,
    of_type,
    tracked,
    union,
)
from codemods.names.references import shimmed
from codemods.source import last_name
from codemods.source.syntax import StringField, StringWithFields
from opscope_compat.moves import OLD_MODULES

if TYPE_CHECKING:
    from codemods.flow.engine import Flow

_NEW_CLASSES = union(map(external, old_api.NEW_CALLABLES))
_PRINTABLE = (
    ObjectKind.PROFILE,
    ObjectKind.EVENTS,
    ObjectKind.ROWS,
    ObjectKind.EVENT,
    ObjectKind.ROW,
    ObjectKind.TEXT,
)
_OPAQUE_BINDINGS = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


class Expressions:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow
        self._passed_on = {
            use.expression: shimmed(use.old) for use in flow.references.all if use.old in OLD_MODULES
        }
        """Old modules that are used as values, and so will be the shim's."""
        self._handlers: dict[type[ast.AST], Callable[[Any], Values]] = {
            ast.Constant: self._constant,
            ast.Name: self._name,
            ast.Attribute: self._attribute,
            ast.Subscript: self._subscript,
            ast.Call: flow.calls.evaluate,
            ast.Lambda: self._lambda,
            ast.Tuple: self._tuple,
            ast.List: self._list,
            ast.Set: self._list,
            ast.Starred: self._starred,
            ast.Dict: self._dict,
            ast.ListComp: self._comprehension,
            ast.SetComp: self._comprehension,
            ast.GeneratorExp: self._comprehension,
            ast.DictComp: self._comprehension,
            ast.IfExp: self._conditional,
            ast.BoolOp: self._boolean,
            ast.BinOp: self._binary,
            ast.Compare: self._comparison,
            ast.JoinedStr: self._f_string,
            ast.NamedExpr: self._named,
            ast.Await: self._await,
            ast.Yield: self._yield,
            ast.YieldFrom: self._yield,
        }
        if sys.version_info >= (3, 14):
            self._handlers[ast.TemplateStr] = self._t_string

    def evaluate(self, node: ast.AST) -> Values:
        flow = self._flow
        values = self._handlers.get(type(node), self.evaluate_children)(node)
        if node in flow.sites:
            values = _of_old_site(flow.sites[node], node, values)
        elif node in self._passed_on:
            values = external(self._passed_on[node])
        elif not _NEW_CLASSES.isdisjoint(values):
            names = (cls.name for cls in of_type(External, values & _NEW_CLASSES))
            sites = (flow.new_site(node, name, old_api.NEW_CALLABLES[name]) for name in names)
            values = values - _NEW_CLASSES | just(*sites)
        flow.values[node] = values
        return values

    def evaluate_children(self, node: ast.AST) -> Values:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child)
        return UNRELATED

    def as_text(self, values: Values) -> Values:
        flow = self._flow
        if not tracked(values):
            return EMPTY
        flow.printed[flow.running].update(tracked(values, ObjectKind.PROFILE))
        flow.lookups.open(values, flow.running.node)
        return just(*(value.site.made(ObjectKind.TEXT) for value in tracked(values, *_PRINTABLE)))

    def _constant(self, node: ast.Constant) -> Values:
        if isinstance(node.value, str):
            return words.of_string(node.value)
        return NONE if node.value is None else UNRELATED

    def _name(self, node: ast.Name) -> Values:
        flow = self._flow
        scopes = flow.files[flow.source]
        bindings = scopes.reaching(node.id, node)
        if not bindings:
            return flow.objects.from_stars(scopes, node.id) or external(node.id)
        values = EMPTY
        for binding in bindings:
            found = (
                UNKNOWN
                if isinstance(binding.node, _OPAQUE_BINDINGS)
                else flow.read(flow.cell_of[binding.node])
            )
            values = values | found if values else found
        return values

    def _attribute(self, node: ast.Attribute) -> Values:
        return self._flow.objects.attribute(self.evaluate(node.value), node.attr, node)

    def _subscript(self, node: ast.Subscript) -> Values:
        objects = self._flow.objects
        containers, keys = self.evaluate(node.value), self.evaluate(node.slice)
        if isinstance(node.slice, ast.Slice):
            texts = just(*tracked(containers, ObjectKind.TEXT)) | (
                UNRELATED if words.texts(containers) else EMPTY
            )
            return objects.box(node, objects.items(containers)) | texts
        items = objects.under(containers, node.slice)
        return items | self._flow.lookups.by_key(containers, node, node.value, node.slice, keys)

    def _comparison(self, node: ast.Compare) -> Values:
        keys, *others = map(self.evaluate, [node.left, *node.comparators])
        if isinstance(node.ops[0], ast.In | ast.NotIn):
            self._flow.lookups.by_key(others[0], node, node.comparators[0], node.left, keys, is_soft=True)
        return UNRELATED

    def _lambda(self, node: ast.Lambda) -> Values:
        function = self._flow.calls.define(node)
        self._flow.add(function.definition.returns, self.evaluate(node.body))
        return just(function)

    def _tuple(self, node: ast.Tuple) -> Values:
        if any(isinstance(part, ast.Starred) for part in node.elts):
            return self._list(node)
        return self._flow.objects.tuple_of(node, [self.evaluate(part) for part in node.elts])

    def _list(self, node: ast.List | ast.Set | ast.Tuple) -> Values:
        return self._flow.objects.box(node, union(map(self.evaluate, node.elts)))

    def _starred(self, node: ast.Starred) -> Values:
        return self._flow.objects.items(self.evaluate(node.value))

    def _dict(self, node: ast.Dict) -> Values:
        objects = self._flow.objects
        made = objects.box(node, EMPTY, EMPTY)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                objects.merge(of_type(Box, made)[0], self.evaluate(value), node)
            else:
                objects.fill(made, self.evaluate(value), node, self.evaluate(key), key)
                objects.add_options(made, objects.option(key, value))
        return made

    def _comprehension(self, node: Comprehension) -> Values:
        flow = self._flow
        for generator in node.generators:
            flow.statements.assign(generator.target, flow.objects.items(self.evaluate(generator.iter)))
            for condition in generator.ifs:
                self.evaluate(condition)
        if not isinstance(node, ast.DictComp):
            return flow.objects.box(node, self.evaluate(node.elt))
        made = flow.objects.box(node, self.evaluate(node.value), self.evaluate(node.key))
        flow.objects.add_options(made, self._options_of(node))
        return made

    def _options_of(self, node: ast.DictComp) -> Values:
        """`{key: value for key, value in options.items() if ...}` passes them on."""
        flow, generator = self._flow, node.generators[0]
        if (
            not isinstance(method := getattr(generator.iter, "func", None), ast.Attribute)
            or method.attr != "items"
        ):
            return UNKNOWN if generator.ifs else flow.objects.option(node.key, None)
        options = flow.objects.options_of(flow.of(method.value))
        tested = {last_name(part) for test in generator.ifs for part in ast.walk(test)}
        if last_name(node.key) in tested:  # it keeps the keys that suit it
            return options.difference(
                option for option in of_type(Option, options) if option.name in old_api.OLD_KEYWORDS
            )
        return options

    def _conditional(self, node: ast.IfExp) -> Values:
        self.evaluate(node.test)
        return self.evaluate(node.body) | self.evaluate(node.orelse)

    def _boolean(self, node: ast.BoolOp) -> Values:
        parts = [self.evaluate(part) for part in node.values]
        return union(parts) if isinstance(node.op, ast.Or) else parts[-1]  # `prof and prof.table()`

    def _binary(self, node: ast.BinOp) -> Values:
        flow, objects = self._flow, self._flow.objects
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        operands = left | right
        if isinstance(node.op, ast.Mod):
            return self._interpolation(node, left, right)
        if of_type(Instance, operands):
            flow.escape(operands, node, "is passed to an overloaded operator")
        boxes = of_type(Box, operands)
        if isinstance(node.op, ast.BitOr) and (
            any(box.is_dict for box in boxes) or tracked(operands, *old_api.FIELDS_OF)
        ):
            made = objects.box(node, EMPTY, EMPTY)
            objects.merge(of_type(Box, made)[0], operands, node)
            return made
        lists = just(*boxes, *tracked(operands, *old_api.ITEMS))
        if lists:
            return objects.box(node, objects.items(lists | (operands & UNKNOWN)))
        whole = (ObjectKind.TEXT,) if isinstance(node.op, ast.Div) else (ObjectKind.TEXT, ObjectKind.TIME)
        if data := tracked(operands, *whole):
            return just(*data)
        return words.joined([left, right]) if isinstance(node.op, ast.Add) else UNRELATED

    def _interpolation(self, node: ast.BinOp, templates: Values, given: Values) -> Values:
        flow = self._flow
        flow.lookups.interpolated(node, templates, given)
        contents = flow.objects.contents(given)
        shown = templates | (given - just(*tracked(given, *old_api.FIELDS_OF))) | contents
        if texts := self.as_text(shown):
            return texts
        filling = contents if isinstance(node.right, ast.Tuple) else given
        built = union(words.filled(template, filling) for template in words.texts(templates))
        return built if words.are_all_known(templates) or not templates else built | UNRELATED

    def _string_parts(self, node: StringWithFields) -> list[Values]:
        parts = []
        for part in node.values:
            if isinstance(part, StringField) and part.format_spec:
                self.evaluate(part.format_spec)
            parts.append(self.evaluate(part.value if isinstance(part, StringField) else part))
        return parts

    def _f_string(self, node: ast.JoinedStr) -> Values:
        parts = self._string_parts(node)
        return self.as_text(union(parts)) or words.joined(parts)

    def _t_string(self, node: StringWithFields) -> Values:
        """A template is no text: it hands the objects themselves to whoever gets it."""
        return self._flow.objects.box(node, union(self._string_parts(node)))

    def _named(self, node: ast.NamedExpr) -> Values:
        self._flow.statements.assign(node.target, values := self.evaluate(node.value))
        return values

    def _await(self, node: ast.Await) -> Values:
        return self.evaluate(node.value)

    def _yield(self, node: ast.Yield | ast.YieldFrom) -> Values:
        flow = self._flow
        values = self.evaluate(node.value) if node.value else NONE
        if isinstance(node, ast.YieldFrom):
            values = flow.objects.items(values)
        if definition := flow.calls.definition_around(node):
            flow.add(definition.returns, flow.objects.box(definition.node, values))
        return UNKNOWN


def _of_old_site(site: Site, node: ast.AST, otherwise: Values) -> Values:
    assert site.reference is not None
    if site.reference.is_patch:
        return just(site.made(ObjectKind.MOCK))
    if isinstance(node, ast.Call) and last_name(node.func) == "hasattr":
        return otherwise
    return just(site) | UNKNOWN if site.reference.pinned else just(site)
