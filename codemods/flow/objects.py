"""Attributes, containers, classes and modules, for the flow analysis."""

import ast
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from codemods.flow import old_api
from codemods.flow.values import (
    EMPTY,
    NONE,
    UNKNOWN,
    UNRELATED,
    Box,
    Class,
    External,
    Function,
    Instance,
    Method,
    Simple,
    Site,
    Super,
    Thing,
    Tracked,
    Unread,
    Values,
    just,
    tracked,
    union,
)
from codemods.names.project import Module
from codemods.names.references import PROFILE, STAR_NAMES
from codemods.names.scopes import Scopes
from codemods.source import last_name

if TYPE_CHECKING:
    from codemods.flow.engine import Flow

_LONGEST_NAME = 8  # `x = x.parent` in a loop must not make ever longer names


def decorators(node: Any) -> set[str]:
    return {last_name(getattr(one, "func", one)) for one in getattr(node, "decorator_list", ())}


class Objects:
    def __init__(self, flow: "Flow") -> None:
        self._flow = flow

    def box(self, made_at: Any, items: Values, keys: Values | None = None) -> Values:
        box = Box(made_at, is_dict=keys is not None)
        self._flow.add(("items", box), items)
        self._flow.add(("keys", box), keys or EMPTY)
        return just(box)

    def tuple_of(self, made_at: Any, parts: list[Values]) -> Values:
        box = Box(made_at, length=len(parts))
        for at, part in enumerate(parts):
            self._flow.add((at, box), part)
            self._flow.add(("items", box), part)
        return just(box)

    def contents(self, values: Values) -> Values:
        return union(self._flow.read(("items", value)) for value in values if isinstance(value, Box))

    def items(self, containers: Values, position: int | None = None, by_key: bool = False) -> Values:
        """What iterating, or with `by_key` subscripting, gives."""
        return union(self._items_of(container, position, by_key) for container in containers)

    def _items_of(self, container: Any, position: int | None, by_key: bool) -> Values:
        flow = self._flow
        if isinstance(container, Box):
            if position is not None and 0 <= position < (container.length or 0):
                return flow.read((position, container))
            return flow.read(("keys" if container.is_dict and not by_key else "items", container))
        if isinstance(container, Tracked):
            thing = old_api.ITEMS.get(container.thing)
            return just(Tracked(thing, container.site)) if thing else UNRELATED
        if isinstance(container, Instance):
            node = container.cls.node
            results = flow.calls.call(
                self.attribute(just(container), "__getitem__" if by_key else "__iter__", node), node, []
            )
            boxes = just(*(result for result in results if not isinstance(result, Instance)))
            fields = (
                flow.read(("holds", container.cls)) if "NamedTuple" in map(last_name, node.bases) else EMPTY
            )
            return fields or (results if by_key else self.items(boxes))
        if isinstance(container, Unread):
            return just(container)
        return EMPTY if container is Simple.NONE else UNKNOWN

    def fill(self, containers: Values, items: Values, node: ast.AST, keys: Values = EMPTY) -> None:
        for container in containers - NONE:
            if isinstance(container, Box):
                self._flow.add(("items", container), items)
                self._flow.add(("keys", container), keys if container.is_dict else EMPTY)
            else:
                self.hand_over(container, items, node, "is stored in an unknown container")

    def hand_over(self, receiver: Any, values: Values, node: ast.AST, how: str) -> None:
        if isinstance(receiver, Unread):
            self._flow.unread_meetings[receiver.module] |= values
        self._flow.escape(values, node, how)

    def entered(self, managers: Values, node: ast.AST) -> Values:
        """What `with ... as name` binds."""
        results = []
        for manager in managers - NONE:
            if isinstance(manager, Tracked | Unread):
                results.append(just(manager))
            elif isinstance(manager, Box):  # a generator under contextmanager, or nullcontext
                results.append(self.items(just(manager)))
            elif isinstance(manager, Instance):
                results.append(
                    self._flow.calls.call(self.attribute(just(manager), "__enter__", node), node, [])
                )
            else:
                results.append(UNKNOWN)
        return union(results)

    def define(self, node: ast.ClassDef) -> Class:
        flow = self._flow
        cls = Class(flow.source, node)
        for part in (*node.decorator_list, *(keyword.value for keyword in node.keywords)):
            flow.evaluate(part)
        bases = union(flow.evaluate(base) for base in node.bases)
        flow.add(("bases", cls), bases)
        for base in bases:
            if isinstance(base, Site):
                base.subclassed = True
        return cls

    def lineage(self, cls: Class) -> Iterator[Any]:
        """The class and all its bases, nearest first."""
        seen: list[Any] = [cls]
        for member in seen:
            yield member
            if isinstance(member, Class):
                seen += [base for base in self._flow.read(("bases", member)) if base not in seen]

    def of_module(self, module: Module, name: str) -> Values:
        flow = self._flow
        path = flow.project.file_of(module)
        scopes = None if path is None else flow.project.loaded.get(path)
        analysed = scopes is not None and scopes.source in flow.files
        if scopes is not None and analysed:
            bindings = [
                b
                for b in scopes.module.all_of(name)
                if not b.is_import or flow.project.imported(b) != (module, name)
            ]
            if bindings:
                return union(map(flow.read, bindings))
        submodule = flow.project.submodule(module, name)
        if submodule is not None:
            return just(submodule)
        if scopes is not None and analysed:
            return self.from_stars(scopes, name) or UNKNOWN
        return UNKNOWN if path is None else just(Unread(module))

    def from_stars(self, scopes: Scopes, name: str, seen: tuple[Scopes, ...] = ()) -> Values | None:
        flow = self._flow
        for star in reversed(scopes.stars):
            module = flow.project.imported(star)[0]
            if isinstance(module, str):
                if name in STAR_NAMES.get(module, ()):
                    return just(External(f"{module}.{name}"))
                continue
            inner = flow.project.scopes_of(module)
            if inner is None or inner.source not in flow.files:
                if inner is not None and inner.star_gives(name):
                    return just(Unread(module))
                flow.unread_meetings[module] |= just(Tracked(Thing.PROFILE, None))  # it may define any name
            elif inner.star_gives(name):
                return self.of_module(module, name) or just(Simple.NONE)
            elif inner not in seen and (found := self.from_stars(inner, name, (*seen, scopes))):
                return found
        return None

    @cached_property
    def _stored_names(self) -> set[str]:
        nodes = (node for source in self._flow.files for node in source.nodes)
        return {
            node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        }

    def attribute(self, owners: Values, name: str, node: ast.AST) -> Values:
        return union(self._attribute_of(owner, name, node) for owner in owners - NONE)

    def _attribute_of(self, owner: Any, name: str, node: ast.AST) -> Values:
        if isinstance(owner, Tracked):
            return self._of_tracked(owner, name, node)
        if isinstance(owner, Instance | Class | Super):
            return self._of_project_object(owner, name, node)
        if isinstance(owner, Module):
            return self.of_module(owner, name)
        if isinstance(owner, External):
            return (
                just(External(f"{owner.name}.{name}")) if owner.name.count(".") < _LONGEST_NAME else UNKNOWN
            )
        if isinstance(owner, Box):
            return just(Method(owner, name))
        # The object may be one of the project's after all, so whatever any of them keeps there may come out.
        return (just(owner) if isinstance(owner, Unread) else UNKNOWN) | self._flow.read(("anywhere", name))

    def result(self, what: old_api.Result, of: Tracked, node: ast.AST) -> Values:
        if isinstance(what, list):
            return self.box((node, of), just(Tracked(what[0], of.site)))
        return just(Tracked(what, of.site))

    def _of_tracked(self, owner: Tracked, name: str, node: ast.AST) -> Values:
        field = old_api.FIELDS.get(owner.thing, {}).get(name)
        return self.result(field, owner, node) if field else just(Method(owner, name))

    def _of_project_object(self, owner: Instance | Class | Super, name: str, node: ast.AST) -> Values:
        flow = self._flow
        cls = owner if isinstance(owner, Class) else owner.cls
        lineage = list(self.lineage(cls))[isinstance(owner, Super) :]
        instance = Instance(cls)
        found = union(flow.read(("field", member, name)) for member in lineage if isinstance(member, Class))
        for member in lineage:
            if isinstance(member, Class):
                bindings = flow.files[member.source].opened_by[member.node].bindings.get(name)
                if bindings:
                    members = union(map(flow.read, bindings))
                    return found | union(self._bound(one, owner, instance, node) for one in members)
            elif isinstance(member, Site):
                return found | self._of_tracked(
                    Tracked(old_api.OLD_CLASSES[member.reference.old], member), name, node
                )
            elif isinstance(member, External) and member.name in old_api.NEW_CALLABLES:
                return found | self._of_tracked(Tracked(old_api.NEW_CALLABLES[member.name], None), name, node)
        if name in self._stored_names:
            return found | flow.read(("set from outside", name))
        return just(*(member for member in lineage if isinstance(member, Unread))) or UNKNOWN

    def _bound(self, member: Any, owner: Any, instance: Instance, node: ast.AST) -> Values:
        if not isinstance(member, Function) or "staticmethod" in (marks := decorators(member.node)):
            return just(member)
        if "classmethod" in marks:
            return just(Function(member.source, member.node, instance.cls))
        if isinstance(owner, Class):
            return just(member)
        bound = just(Function(member.source, member.node, instance))
        if marks & {"property", "cached_property"}:
            return self._flow.calls.call(bound, node, [])
        return EMPTY if marks & {"setter", "deleter"} else bound

    def _holds_tracked(self, values: Values) -> bool:
        inner = self.contents(values)
        return any(one.thing not in old_api.DATA for one in tracked(values | inner | self.contents(inner)))

    @cached_property
    def _around_profilers(self) -> set[ast.AST]:
        references = (site.reference for site in self._flow.sites.values())
        return {one.source.outermost(one.node) for one in references if one.old == PROFILE}

    def _wrappers(self, values: Values) -> Values:
        """The instances of classes that use the old profiler."""
        instances = (value for value in values if isinstance(value, Instance))
        return just(
            *(
                one
                for one in instances
                if any(getattr(cls, "node", None) in self._around_profilers for cls in self.lineage(one.cls))
            )
        )

    def set_attribute(self, owners: Values, name: str, values: Values, node: ast.AST) -> None:
        flow = self._flow
        for owner in owners - NONE:
            if isinstance(owner, Instance | Class):
                cls = owner if isinstance(owner, Class) else owner.cls
                flow.add(("field", cls, name), values)
                flow.add(("holds", cls), values)
                flow.add(
                    ("anywhere", name), values if self._holds_tracked(values) else self._wrappers(values)
                )
            else:
                flow.add(("set from outside", name), values)
                self.hand_over(owner, values, node, "is stored on an unknown object")
