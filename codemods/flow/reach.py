"""Decides how much of a project to read: the files that mention the profiler, and those that its objects reach."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from codemods.flow import old_api
from codemods.flow.engine import Flow
from codemods.flow.frontier import Frontier, Wanted
from codemods.flow.values import sites_in
from codemods.names.fallbacks import Fallbacks
from codemods.names.project import Module, Project, star_imports
from codemods.names.references import LABEL, References

_CLASSES_THAT_FLOW = old_api.OLD_CLASSES.keys() - {LABEL}


class Analysis(NamedTuple):
    project: Project
    fallbacks: Fallbacks
    references: References
    flow: Flow
    hindered: dict[PurePath, PurePath]
    """The files whose profilers or old names reach a file that cannot be processed, each with that file."""


def analyse(project: Project, seeds: Iterable[PurePath]) -> Analysis:
    """Analyse, see which further files that shows to matter, and start again until there are none."""
    for path in seeds:
        project.load(path)
    searched: set[Wanted] = set()
    users: dict[PurePath, set[Wanted]] = defaultdict(set)
    fallbacks = Fallbacks(project)
    while True:
        references = References(project, fallbacks)
        exported = {Wanted(module, name) for module, name in references.exported_names()}
        naming = _search(project, exported - searched, users)
        searched |= exported
        naming.update(filter(None, map(project.file_of, _star_imported(project))))
        if _load(project, naming):
            continue
        project.followed.update(one.source.path for one in references.all if one.old in _CLASSES_THAT_FLOW)
        project.followed.update(source.path for source in references.naming_new_classes)
        flow = Flow(
            project, references, (one for path, one in project.loaded.items() if path in project.followed)
        )
        frontier = Frontier(flow)
        flowing = _search(project, frontier.offers.keys() - searched, users)
        searched.update(frontier.offers)
        flowing.update(path for path, names in users.items() if not names.isdisjoint(frontier.offers))
        flowing.update(filter(None, map(project.file_of, frontier.reached_modules())))
        flowing -= project.followed | project.errors.keys()
        _load(project, flowing)
        project.followed |= flowing
        if flowing <= project.errors.keys():
            return Analysis(project, fallbacks, references, flow, _hindered(flow, frontier, users))


def _load(project: Project, paths: set[PurePath]) -> bool:
    """Whether that made any difference."""
    before = len(project.loaded)
    for path in sorted(paths):
        project.load(path)
    return len(project.loaded) > before


def _star_imported(project: Project) -> Iterator[Module]:
    modules = (project.imported(star)[0] for scopes in project.loaded.values() for star in scopes.stars)
    return (module for module in modules if isinstance(module, Module))


def _hindered(flow: Flow, frontier: Frontier, users: dict[PurePath, set[Wanted]]) -> dict[PurePath, PurePath]:
    project, hindered = flow.project, {}
    for module, values in flow.unread_meetings.items():
        if (path := project.file_of(module)) in project.errors:
            old_sites = (site for site in sites_in(flow.ours_within(values)) if site.is_old)
            hindered.update({site.source.path: path for site in old_sites})
    for path in project.errors:
        for wanted in users.get(path, ()):
            home = project.file_of(wanted.module) if wanted.module else None
            hindered.update(dict.fromkeys(filter(None, (home, *frontier.offers.get(wanted, ()))), path))
    return hindered


def _search(project: Project, names: Collection[Wanted], users: dict[PurePath, set[Wanted]]) -> set[PurePath]:
    """The files whose text has one of the names, and its module's. Adds those names to `users`."""
    by_module: dict[bytes, list[Wanted]] = defaultdict(list)
    for wanted in names:
        by_module[wanted.module.stem.name.encode() if wanted.module else b""].append(wanted)
    packages = {
        str(wanted.module.stem): wanted.module.stem.name.encode() for wanted in names if wanted.module
    }
    found = set()
    for path, data in project.contents() if names else ():
        place = str(path)
        inside = {
            name for folder, name in packages.items() if place.startswith(folder)
        }  # `from . import name`
        for module in (module for module in by_module if module in data or module in inside):
            is_starred = bool(module) and module in star_imports(data)
            for wanted in by_module[module]:
                name = wanted.name.encode()
                if is_starred or (name in data and _is_in_code(name, module, data)):
                    users[path].add(wanted)
                    found.add(path)
    return found


def _is_in_code(name: bytes, module: bytes, data: bytes) -> bool:
    """A field must be outside imports and torch's dotted names; a module must be in an import or a string."""
    if not module:
        uses = re.finditer(rb"%b\b" % re.escape(name), data)
        starts = (data[data.rfind(b"\n", 0, use.start()) + 1 : use.start()].lstrip() for use in uses)
        return any(
            not start.startswith((b"from ", b"import ", b"#")) and not start.endswith((b"torch", b"autograd"))
            for start in starts
        )
    imported = rb"(from|import)\b[^\n]*\b%b\b|from[ \t]+\.+[ \t]+import|^[ \t]*%b\b|[\"'][\w.]*\b%b[.\"']" % (
        (re.escape(module),) * 3
    )
    return bool(re.search(rb"\b%b\b" % re.escape(name), data) and re.search(imported, data, re.M))
