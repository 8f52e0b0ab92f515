"""Which files' edits only work together."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import PurePath

from codemods.editing.plan import Plan
from codemods.flow.values import ObjectKind, tracked


def linked_files(plan: Plan) -> list[set[PurePath]]:
    """Sets that share no file, and that hold every loaded one.

    Files are linked if an old profiler or its results are in both, or if one takes an old name from the other.
    """
    neighbours: dict[Hashable, set[Hashable]] = defaultdict(set)

    def link(*things: Hashable) -> None:
        for thing in things[1:]:
            neighbours[things[0]].add(thing)
            neighbours[thing].add(things[0])

    flow = plan.flow
    for site in (
        site for site in flow.sites.values() if site.kind is not ObjectKind.LABEL or site.subclassed
    ):
        callers = site.calls | site.partials | plan.survey.assertions[site]
        link(site, site.source.path, *(source.path for source in callers.values()))
    for source, nodes in flow.holding_tracked.items():
        objects = (value for node in nodes for value in tracked(flow.of(node)))
        link(
            source.path,
            *{value.site for value in objects if value.site.is_old and value.kind is not ObjectKind.LABEL},
        )
    for group in plan.survey.groups:
        link(*group)
    for reference in plan.references.all:
        link(reference.source.path, *(name.origin.source.path for name in reference.meanings if name.origin))

    found: list[set[PurePath]] = []
    seen: set[Hashable] = set()
    for path in plan.project.loaded:
        component: list[Hashable] = [] if path in seen else [path]
        seen.add(path)
        for thing in component:
            component += neighbours[thing] - seen
            seen |= neighbours[thing]
        found += [{thing for thing in component if isinstance(thing, PurePath)}] if component else []
    return found
