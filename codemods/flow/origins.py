"""Looks backwards from an expression, to those that it is made from."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from codemods.flow.engine import Flow
from codemods.flow.values import Function, SourceNode, of_type
from codemods.names.project import Module
from codemods.names.scopes import Binding
from codemods.source import Source, has_unpacking, keyword_value

_MOST_NODES = 400


def _has_plain_arguments(call: ast.Call, functions: list[Function]) -> bool:
    """Whether each argument goes by its place or name to a parameter of an undecorated function."""
    definitions = [function.definition for function in functions]
    is_gathered = any(
        item.node.args.vararg or item.node.args.kwarg or item.decorators for item in definitions
    )
    return isinstance(call.func, ast.Name) and not has_unpacking(call) and not is_gathered


class Origins:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def of(self, source: Source, node: ast.AST) -> list[SourceNode]:
        """The expression's own parts, and those of whatever is assigned, passed or returned into it."""
        found = [SourceNode(source, node)]
        seen = set(found)
        for place in found:
            if len(found) < _MOST_NODES:
                new = [origin for origin in self._before(*place) if origin not in seen]
                seen.update(new)
                found += new
        return found

    def bindings(self, source: Source, name: ast.Name) -> list[Binding]:
        """Those that may give a variable its value, through imports from the project too."""
        project, found = self._flow.project, []
        for binding in project.scopes(source).reaching(name.id, name):
            if not binding.is_import:
                found.append(binding)
                continue
            module, member = project.imported(binding)
            if isinstance(module, Module) and member and (scopes := project.scopes_of(module)):
                found += (bound for bound in scopes.module.all_of(member) if not bound.is_import)
        return found

    def _before(self, source: Source, node: ast.AST) -> Iterator[SourceNode]:
        if isinstance(node, ast.Name):
            for binding in self.bindings(source, node):
                yield from self._given_to(binding)
            return
        is_called = getattr(source.parents.get(node), "func", None) is node
        if (
            isinstance(node, ast.Attribute) and not is_called and node.attr != "name"
        ):  # as of a temporary file
            yield from self._stored.get(node.attr, ())
            return
        if isinstance(node, ast.Call):
            functions = of_type(Function, callees := self._flow.of(node.func))
            for function in functions:
                returns = of_type(ast.Return, ast.walk(function.definition.node))
                yield from (SourceNode(function.definition.source, end.value) for end in returns if end.value)
            if functions and len(functions) == len(callees) and _has_plain_arguments(node, functions):
                return  # those that matter are reached through the parameters
        yield from (SourceNode(source, child) for child in source.children(node))

    def _given_to(self, binding: Binding) -> Iterator[SourceNode]:
        source, node = binding.source, binding.node
        if isinstance(node, ast.arg):
            yield from self._passed_to(source, node)
        for _, parent in source.ancestry(node) if isinstance(node, ast.Name) else ():
            if not isinstance(parent, ast.Tuple | ast.List | ast.Starred):
                values = (getattr(parent, name, None) for name in ("value", "iter", "context_expr"))
                yield from (SourceNode(source, value) for value in values if value is not None)
                return

    def _passed_to(self, source: Source, parameter: ast.arg) -> Iterator[SourceNode]:
        definition = self._flow.calls.definitions.get(source.parents[source.parents[parameter]])
        if definition is None:
            return
        signature = definition.node.args
        defaults: dict[ast.arg, ast.expr | None] = dict(
            zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        )
        defaults.update(zip(definition.positional[::-1], signature.defaults[::-1], strict=False))
        if default := defaults.get(parameter):
            yield SourceNode(source, default)
        is_method = isinstance(source.parents[definition.node], ast.ClassDef)
        has_receiver = is_method and "staticmethod" not in definition.decorators
        written = definition.positional[1:] if has_receiver else definition.positional
        for call, caller in definition.callers.items():
            value = keyword_value(call, parameter.arg) or dict(zip(written, call.args, strict=False)).get(
                parameter
            )
            if value is not None:
                yield SourceNode(caller, value)

    @cached_property
    def _stored(self) -> dict[str, list[SourceNode]]:
        """What is assigned to each attribute or class member, of any object."""
        stored = defaultdict(list)
        for source in self._flow.files:
            for node in source.nodes:
                if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
                    continue
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Attribute):
                        stored[target.attr].append(SourceNode(source, node.value))
                    elif isinstance(target, ast.Name) and isinstance(source.parents[node], ast.ClassDef):
                        stored[target.id].append(SourceNode(source, node.value))
        return stored
