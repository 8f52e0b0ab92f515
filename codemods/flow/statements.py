"""What statements and annotations add to the flow analysis."""

import ast
from typing import TYPE_CHECKING

from codemods.flow import words
from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    Box,
    Class,
    ObjectKind,
    Opaque,
    Site,
    Value,
    Values,
    external,
    just,
    of_type,
    tracked,
    union,
)
from codemods.names.project import Module
from codemods.names.references import PROFILE, shimmed
from codemods.names.scopes import Binding
from codemods.source import last_name
from opscope_compat.moves import OLD_MODULES

if TYPE_CHECKING:
    from codemods.flow.engine import Flow

_CONTAINER_TYPES = {"list", "sequence", "iterable", "iterator", "set", "collection", "dict", "mapping"}


class Statements:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow

    def execute(self, node: ast.AST) -> None:
        flow = self._flow
        evaluate, objects = flow.evaluate, flow.objects
        if isinstance(node, ast.Expr):
            evaluate(node.value)
        elif isinstance(node, ast.Assign):
            values = evaluate(node.value)
            for target in node.targets:
                self.assign(target, values, node.value)
        elif isinstance(node, ast.AnnAssign):
            declared = self.declared(node.annotation)
            self.assign(
                node.target, self.with_declared(evaluate(node.value) if node.value else EMPTY, declared)
            )
        elif isinstance(node, ast.AugAssign):
            self._augment(node)
        elif isinstance(node, ast.For | ast.AsyncFor):
            self.assign(node.target, objects.items(evaluate(node.iter)))
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                entered = objects.entered(evaluate(item.context_expr), item.context_expr)
                if item.optional_vars:
                    self.assign(item.optional_vars, entered)
        elif isinstance(node, ast.Return):
            values = evaluate(node.value) if node.value else NONE
            if definition := flow.calls.definition_around(node):
                flow.add(definition.returns, values)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            flow.add(flow.cell_of[node], just(flow.calls.define(node)))
        elif isinstance(node, ast.ClassDef):
            flow.add(flow.cell_of[node], just(objects.define(node)))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                if alias.name != "*":
                    flow.add(flow.cell_of[alias], self._imported(flow.files[flow.source].binding_at[alias]))
        elif isinstance(node, ast.Match):
            flow.escape(evaluate(node.subject), node.subject, "goes into a match statement")
            for guard in (case.guard for case in node.cases if case.guard):
                evaluate(guard)
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                evaluate(target)
                if isinstance(target, ast.Subscript):
                    objects.remove_option(flow.of(target.value), target.slice)
        else:
            flow.expressions.evaluate_children(node)

    def _imported(self, binding: Binding) -> Values:
        flow = self._flow
        module, name = flow.project.imported(binding)
        if isinstance(module, Module):
            return flow.objects.of_module(module, name) if name else just(module)
        dotted = f"{module}.{name}" if name else module
        if len(binding.scope.all_of(binding.name)) > 1 and flow.references.is_fallback(binding, dotted):
            return EMPTY
        if binding.is_class_member and dotted in (*OLD_MODULES, PROFILE):
            return external(shimmed(dotted))
        return external(dotted)

    def _augment(self, node: ast.AugAssign) -> None:
        flow = self._flow
        before, operand = flow.evaluate(node.target), flow.evaluate(node.value)
        for box in of_type(Box, before):
            if box.is_dict:
                flow.objects.merge(box, operand, node)
            else:
                flow.objects.fill(just(box), flow.objects.items(operand), node)
        data = just(*tracked(operand, ObjectKind.TEXT, ObjectKind.TIME))
        longer = words.joined([before, operand]) if words.texts(before) else EMPTY
        self.assign(node.target, before | data | longer)

    def assign(self, target: ast.expr, values: Values, value_node: ast.expr | None = None) -> None:
        flow = self._flow
        objects = flow.objects
        if isinstance(target, ast.Name):
            flow.add(flow.cell_of[target], values)
        elif isinstance(target, ast.Attribute):
            objects.set_attribute(flow.evaluate(target.value), target.attr, values, target)
        elif isinstance(target, ast.Subscript):
            containers, keys = flow.evaluate(target.value), flow.evaluate(target.slice)
            objects.fill(containers, values, target, keys, target.slice)
            objects.add_options(containers, objects.option(target.slice, value_node))
            flow.lookups.by_key(containers, target, target.value, target.slice, keys)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, objects.box(target, values))
        elif isinstance(target, ast.Tuple | ast.List):
            exact = not any(isinstance(part, ast.Starred) for part in target.elts)
            for at, part in enumerate(target.elts):
                self.assign(part, objects.items(values, at if exact else None))

    def declared(self, annotation: ast.expr | None) -> Values:
        """The values that an annotation promises, as far as they are the profiler's or the project's."""
        if annotation is None:
            return EMPTY
        flow = self._flow
        annotation = flow.source.quoted.get(annotation, annotation)
        if isinstance(annotation, ast.BinOp):
            return self.declared(annotation.left) | self.declared(annotation.right)
        if isinstance(annotation, ast.Subscript):
            parts = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
            inner, generic = union(map(self.declared, parts)), last_name(annotation.value).lower()
            if generic in ("optional", "union", "annotated"):
                return inner
            if not inner or generic not in _CONTAINER_TYPES:
                return EMPTY
            return flow.objects.box(annotation, inner, UNRELATED if generic in ("dict", "mapping") else None)
        return union(map(_instances, flow.evaluate(annotation)))

    def with_declared(self, values: Values, declared: Values) -> Values:
        if not declared:
            return values
        if values & UNKNOWN:
            for promised in tracked(self._flow.within(declared)):
                promised.site.is_believed = True
        return values.difference(UNKNOWN, of_type(Opaque, values)) | declared


def _instances(cls: Value) -> Values:
    if isinstance(cls, Site):
        return just(cls.made())
    return just(cls.instance) if isinstance(cls, Class) else EMPTY
