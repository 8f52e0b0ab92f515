"""A cache entry's sources as a tree, in the order in which Dynamo now checks them."""

from collections.abc import Iterable, Iterator
from typing import Any

from opscope.guards import dynamo


class Source:
    """One value that has guards, or through which guarded values are reached."""

    def __init__(self, manager: Any, parent: "Source | None") -> None:
        self.manager = manager
        self.parent = parent
        self.skips_children = dynamo.skips_its_children(manager)
        self.children = [Source(child, self) for child in dynamo.children_of(manager)]

    def path(self) -> "list[Source]":
        """Return the sources from the top level down to this one."""
        return [self] if self.parent is None else [*self.parent.path(), self]


def sources_of(root: Any) -> list[Source]:
    """Return the top-level sources."""
    return [Source(manager, None) for manager in dynamo.children_of(root)]


def in_order(sources: Iterable[Source], *, only_checked: bool = False) -> Iterator[Source]:
    """Yield each source and then all below it. `only_checked` leaves out those that the real check skips."""
    for source in sources:
        yield source
        if not (only_checked and source.skips_children):
            yield from in_order(source.children, only_checked=only_checked)
