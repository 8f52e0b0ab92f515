"""Calls of code that we cannot see. What goes into it may come out again."""

import ast
from typing import TYPE_CHECKING

from codemods.flow import old_api
from codemods.flow.values import (
    EMPTY,
    UNKNOWN,
    UNRELATED,
    Box,
    External,
    Function,
    Instance,
    Opaque,
    Record,
    Tracked,
    Unread,
    Value,
    Values,
    just,
    of_type,
    union,
)
from codemods.source import last_name

if TYPE_CHECKING:
    from codemods.flow.calls import Given
    from codemods.flow.engine import Flow

_LOGGING = ("info", "debug", "warning", "error", "critical", "exception", "log")
_PRINTING = {*_LOGGING, "write", "print", "add_text", "echo"}
_STORING = ("dump", "dumps", "save")
_LOADING = ("load", "loads")
_DEEPEST_CONTAINER = 2


class Unseen:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow
        self._opaque_at: dict[ast.AST, Opaque] = {}
        self._stored = Opaque()
        """What is pickled anywhere."""

    def call(self, callee: Value, node: ast.AST, given: "Given") -> Values:
        flow = self._flow
        values = given.everything()
        name = last_name(node.func) if isinstance(node, ast.Call) else ""
        if name == "enter_context" and given.positional:
            return flow.objects.entered(given.positional[0], node)
        if name == "join":
            return flow.expressions.as_text(values | flow.objects.contents(values)) or UNRELATED
        if not isinstance(callee, Unread) and (name in _PRINTING or name.startswith("assert")):
            flow.lookups.open(values, node)
            return UNRELATED
        flow.objects.hand_over(
            callee, values, node, f"is passed to {name or 'a call'}(), which we cannot follow"
        )
        if isinstance(callee, Unread):
            return just(callee)
        returning = self._swallow(values, node, name) if values else EMPTY
        if isinstance(callee, Opaque):
            returning |= self.out_of(callee)
        if name in _LOADING and flow.read(self._stored.holds):
            returning |= self.out_of(self._stored)
        dotted = callee.name if isinstance(callee, External) else ""
        is_foreign_class = dotted.rpartition(".")[2][:1].isupper() and not dotted.startswith("torch")
        if is_foreign_class:
            return UNRELATED.union(of_type(Opaque, returning))
        return UNRELATED if name == "parse_args" else UNKNOWN | returning

    def out_of(self, opaque: Opaque) -> Values:
        """Any member, item or result of it."""
        return UNKNOWN | just(opaque) | self._flow.read(opaque.holds)

    def _swallow(self, values: Values, node: ast.AST, name: str) -> Values:
        """Lets the profiler's objects among `values` reach the call's result, its receiver and its other arguments."""
        flow = self._flow
        ours = self._ours(values, _DEEPEST_CONTAINER)
        if not ours:
            return EMPTY
        opaque = self._stored if name in _STORING else self._opaque_at.setdefault(node, Opaque())
        flow.add(opaque.holds, ours)
        returning = self.out_of(opaque)
        for function in of_type(Function, values):  # as in `pool.map(function, rows)`
            flow.calls.pass_anywhere(function, returning | flow.objects.items(ours))
        for box in of_type(Box, values) if "gather" in name else ():
            flow.add(box.items, returning)
        receiver = getattr(getattr(node, "func", None), "value", None)
        if isinstance(receiver, ast.Name) and not of_type(External, flow.of(receiver)):
            for binding in flow.files[flow.source].reaching(receiver.id, receiver):
                flow.add(flow.cell_of[binding.node], just(opaque))
        elif isinstance(receiver, ast.Attribute):
            for owner in of_type(Instance, flow.of(receiver.value)):
                flow.add(owner.cls.fields[receiver.attr], just(opaque))
        return returning

    def _ours(self, values: Values, depth: int) -> Values:
        read, found = self._flow.read, []
        for value in values:
            if isinstance(value, Tracked) and value.kind not in old_api.DATA:
                found.append(just(value))
            elif isinstance(value, Opaque):
                found.append(read(value.holds))
            elif isinstance(value, Box | Record) and depth:
                inner = read(value.items if isinstance(value, Box) else value.holds)
                found.append(self._ours(inner, depth - 1))
        return union(found)
