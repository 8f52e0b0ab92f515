"""Enough C++ name lookup to tell which names are in `torch::autograd::profiler`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from opscope_compat.moves import CPP_NAMESPACE

Path = tuple[str, ...]
OLD_NAMESPACE: Path = tuple(CPP_NAMESPACE.split("::"))
_BLOCKS = ("translation_unit", "compound_statement", "field_declaration_list")


def text_of(node: Node) -> str:
    return (node.text or b"").decode("latin-1")


def parts_of(node: Node) -> Path:
    """Split a name at `::`, so that `::a::b` gives `("", "a", "b")`."""
    return tuple(re.sub(r"/\*.*?\*/|\s", "", text_of(node), flags=re.S).split("::"))


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent is not None:
        yield (node := node.parent)


class Scope:
    """What is visible at a point of a file. A block gets a copy of the scope around it."""

    def __init__(self, outer: "Scope | None" = None) -> None:
        self.aliases: dict[str, Path] = dict(outer.aliases) if outer else {}
        self.open_namespaces: list[Path] = list(outer.open_namespaces) if outer else []
        self.declared: dict[str, bool] = dict(outer.declared) if outer else {}
        """The names that `using` declares, each with whether it comes from the old namespace."""
        self.namespace: Path = outer.namespace if outer else ()

    def meanings(self, parts: Path) -> list[Path]:
        if parts[:1] == ("",):
            return [parts[1:]]
        if parts and parts[0] in self.aliases:
            return [self.aliases[parts[0]] + parts[1:]]
        return [parts, *(namespace + parts for namespace in self.open_namespaces)]

    def resolve(self, parts: Path) -> Path:
        meanings = self.meanings(parts)
        return next((path for path in meanings if path == OLD_NAMESPACE[: len(path)]), meanings[0])

    def means_old(self, qualifier: Path) -> bool:
        return OLD_NAMESPACE in self.meanings(qualifier)

    def enter_namespace(self, name: Node | None) -> None:
        for part in parts_of(name) if name else ():
            self.namespace += (part,)
            self.open_namespaces.append(self.namespace)

    def take_in(self, node: Node) -> None:
        if node.type == "namespace_alias_definition":
            self.aliases[text_of(node.named_children[0])] = self.resolve(parts_of(node.named_children[-1]))
        elif node.type == "using_declaration":
            parts = parts_of(node.named_children[-1])
            if node.children[1].type == "namespace":
                self.open_namespaces.append(self.resolve(parts))
            else:
                self.declared[parts[-1]] = self.means_old(parts[:-1])


def walk(root: Node) -> Iterator[tuple[Node, Scope]]:
    """Yield includes, macro bodies and whole names in order, each with its scope. Skip comments and strings."""
    pending: list[tuple[Node, Scope]] = [(root, Scope())]
    while pending:
        node, scope = pending.pop()
        is_plain_name = node.type == "qualified_identifier" and "<" not in text_of(node)
        is_identifier = node.type.endswith("identifier") and not node.children
        if is_plain_name or is_identifier or node.type in ("preproc_include", "preproc_arg"):
            yield node, scope
            continue
        scope.take_in(node)
        if node.type == "namespace_definition" and node.child_by_field_name("name"):
            scope = Scope(scope)
            scope.enter_namespace(node.child_by_field_name("name"))
        elif node.type in _BLOCKS:
            scope = Scope(scope)
        pending += ((child, scope) for child in reversed(node.named_children))
