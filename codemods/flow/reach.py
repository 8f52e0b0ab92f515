"""Decides how much of a project to read: the files that mention the profiler, and those that its objects reach."""

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from codemods.flow import old_api
from codemods.flow.engine import Flow
from codemods.flow.values import (
    EMPTY,
    Class,
    External,
    Function,
    Instance,
    Partial,
    Site,
    Thing,
    Tracked,
    Unread,
    Values,
    is_unknown,
    just,
    tracked,
    union,
)
from codemods.names.fallbacks import Fallbacks
from codemods.names.project import Module, Project, module_of, star_imports
from codemods.names.references import LABEL, References
from codemods.source import Source
from opscope_compat.moves import MODULES, NAMES

_RESULT_WORDS = (
    *old_api.TELLING_ATTRIBUTES,
    *(
        "function_events",
        "kineto_results",
        "key_averages",
        "_disable_profiler",
        "traceEvents",
        "legacy_events",
    ),
)
_READ_OFF_RESULTS = {*old_api.TELLING_ATTRIBUTES, "function_events"}
_SAME_EVERYWHERE = (Thing.LABEL, Thing.TIME, Thing.INTERVAL)
Wanted = tuple[Module | None, str]
"""A module's name, or with None, `.field` of any object."""
_NAME_WORDS = {
    *(old.rpartition(".")[2] for old in (*MODULES, *NAMES) if not old.startswith("torch.autograd.profiler")),
    *("DeviceType.ORT", "DeviceType.MSNPU"),
}
_CALLS_WITH_ARGUMENTS = (
    r"\b(Profiler|_Experimental)Config\b",
    r"(?<![\w.])profile\(",
    r"profiler\.profile\b",
)
_OLD_MEMBERS = (r"\.handle\b", r"DeviceType\.(ORT|MSNPU)", r"use_cuda[\"']?\]?\s*[=:]")
_NEEDS_FLOW = re.compile("|".join([*_RESULT_WORDS, *_CALLS_WITH_ARGUMENTS, *_OLD_MEMBERS]))


def mentions_profiler(data: bytes) -> bool:
    """The text filter. A file that fails it is parsed only if profiler objects flow into it."""
    if b"\0" in data[:4]:  # UTF-16, which must be refused rather than passed over
        data = data.replace(b"\0", b"")
    if b"profiler" in data and any(word in data for word in (b"torch", b"compat", b"autograd")):
        return True
    if b"use_cuda" in data and b"profile(" in data:
        return True
    return any(word.encode() in data for word in (*_RESULT_WORDS, *_NAME_WORDS))


class Analysis(NamedTuple):
    project: Project
    fallbacks: Fallbacks
    references: References
    flow: Flow


def analyse(project: Project, seeds: Iterable[PurePath]) -> Analysis:
    """Analyse, see which further files that shows to matter, and start again until there are none."""
    for path in seeds:
        project.load(path)
    followed: set[PurePath] = set()
    searched: set[Wanted] = set()
    while True:
        fallbacks = Fallbacks(project)
        references = References(project, fallbacks)
        followed |= {
            path for path, scopes in project.loaded.items() if _NEEDS_FLOW.search(scopes.source.text)
        }
        followed |= {
            one.source.path for one in references.all if one.old in old_api.OLD_CLASSES.keys() - {LABEL}
        }
        flow = Flow(
            project, references, (scopes for path, scopes in project.loaded.items() if path in followed)
        )
        frontier = _Frontier(flow, searched)
        offered = set(frontier.offered_names()) - searched
        exported = set[Wanted](references.exported_names()) - searched - offered
        searched |= offered | exported
        flowing, naming = _files_that_may_use(project, offered, exported)
        flowing |= set(filter(None, map(project.file_of, frontier.reached_modules())))
        flowing -= followed | project.errors.keys()
        naming |= set(filter(None, map(project.file_of, _star_imported(project))))
        naming -= project.loaded.keys() | project.errors.keys()
        if not flowing and not naming:
            return Analysis(project, fallbacks, references, flow)
        for path in sorted(flowing | naming):
            project.load(path)
        followed |= flowing


def _star_imported(project: Project) -> Iterator[Module]:
    modules = (project.imported(star)[0] for scopes in project.loaded.values() for star in scopes.stars)
    return (module for module in modules if isinstance(module, Module))


class _Frontier:
    """Where profiler objects cross into files that have not been analysed."""

    def __init__(self, flow: Flow, offered: set[Wanted]) -> None:
        self._offered = offered
        self._flow = flow
        self._lead_nowhere: set[Any] = set()
        self._keeps_objects: dict[Class, bool] = {}
        self._unproven = [
            (source, node, owners)
            for source in flow.files
            for node in source.nodes
            if isinstance(node, ast.Attribute) and node.attr in _READ_OFF_RESULTS
            if not (owners := flow.values.get(node.value, EMPTY)) or any(map(is_unknown, owners))
        ]

    def _carries(self, values: Values) -> bool:
        """Objects of today's API matter only while they may explain an old attribute."""
        for value in self._flow.ours_within(values):
            if isinstance(value, Site) and value.reference.old != LABEL:
                return True
            is_result = isinstance(value, Tracked) and value.thing not in _SAME_EVERYWHERE
            if is_result and (value.site or (self._unproven and value.thing is not Thing.TEXT)):
                return True
        return False

    def offered_names(self) -> Iterator[Wanted]:
        """Names that give out profiler objects, or that take objects and read old attributes off them.

        A class that only holds such a thing, as a trainer holds its profiler, offers just that member:
        to follow every user of every holder would be to read the whole project.
        """
        flow = self._flow
        for source, scopes in flow.files.items():
            module = module_of(source.path)
            for name in {*scopes.module.bindings, *scopes.module.from_inside}:
                if self._leads_to_objects(union(map(flow.peek, scopes.module.all_of(name)))):
                    yield module, name
            for star in scopes.stars:
                inner = flow.project.imported(star)[0]
                yield from ((module, name) for home, name in self._offered if home == inner)
            yield from ((None, f".{name}") for name in self._offered_members(source))

    def _offered_members(self, source: Source) -> Iterator[str]:
        flow = self._flow
        for node in source.nodes:
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                owners = (one.cls for one in flow.values.get(node.value, EMPTY) if isinstance(one, Instance))
                held = union(flow.peek(("field", cls, node.attr)) for cls in owners)
                if self._leads_to_objects(held | flow.peek(("anywhere", node.attr))):
                    yield node.attr
            elif isinstance(node, ast.FunctionDef) and isinstance(cls := source.parents[node], ast.ClassDef):
                is_holder = not self._leads_to_objects(just(Class(source, cls)))
                if is_holder and self._leads_to_objects(flow.peek(("returns", node))):
                    yield node.name

    def _leads_to_objects(self, values: Values) -> bool:
        """Whether calls, items, and at most one member can get from these values to the profiler's objects."""
        seen: set[Any] = set()
        while values := values - self._lead_nowhere - seen:
            if self._carries(values) or any(map(self._is_close, values)):
                return True
            seen |= values
            values = union(map(self._one_step_from, values))
        self._lead_nowhere |= seen
        return False

    def _is_close(self, value: Any) -> bool:
        if not isinstance(value, Class | Function):
            return False
        if isinstance(value, Class) and value not in self._keeps_objects:
            peek, scope = self._flow.peek, self._flow.files[value.source].opened_by[value.node]
            members: list[Any] = [("holds", value), *(("returns", member) for member in value.node.body)]
            members += [binding for bindings in scope.bindings.values() for binding in bindings]
            self._keeps_objects[value] = self._carries(union(map(peek, members)))
        return value.node in self._involved or self._keeps_objects.get(value, False)

    def _one_step_from(self, value: Any) -> Values:
        peek = self._flow.peek
        if isinstance(value, Instance):
            return just(value.cls)
        if isinstance(value, Class):
            return peek(("bases", value))
        if isinstance(value, Function):
            return peek(("returns", value.node))
        return peek((0, value)) if isinstance(value, Partial) else peek(("items", value))

    @cached_property
    def _involved(self) -> set[ast.AST]:
        """Definitions that read old attributes off what callers give, or may hand old objects to their code."""
        flow = self._flow
        involved = {source.outermost(node) for source, node, _ in self._unproven}
        for source in flow.files:
            for node in source.nodes:
                if node in flow.sites and flow.sites[node].reference.old != LABEL:
                    involved.add(source.outermost(node))
                elif isinstance(node, ast.Call):
                    given = (*node.args, *(keyword.value for keyword in node.keywords))
                    results = tracked(union(flow.values.get(one, EMPTY) for one in given))
                    is_builtin = all(isinstance(one, External) for one in flow.values.get(node.func, EMPTY))
                    if not is_builtin and any(one.site and one.thing not in old_api.DATA for one in results):
                        involved.add(source.outermost(node))
        return involved

    def reached_modules(self) -> Iterator[Module]:
        yield from (module for module, values in self._flow.unread_meetings.items() if self._carries(values))
        yield from (
            owner.module for _, _, owners in self._unproven for owner in owners if isinstance(owner, Unread)
        )
        # What looks like the old API may be it, imported from another file.
        for node, values in self._flow.values.items():
            if isinstance(node, ast.Call) and old_api.looks_like_old_call(node):
                values = self._flow.values.get(node.func, EMPTY)
            elif not old_api.looks_like_old_name(node):
                continue
            yield from (value.module for value in values if isinstance(value, Unread))


def _files_that_may_use(project: Project, *wanted: set[Wanted]) -> list[set[PurePath]]:
    """For each set of names, the files whose text has both a name and its module's."""
    words = [
        {(module.stem.name.encode() if module else b"", name.encode()) for module, name in names}
        for names in wanted
    ]
    packages = {module.stem for names in wanted for module, _ in names if module}
    found: list[set[PurePath]] = [set() for _ in wanted]
    modules = {module for pairs in words for module, _ in pairs}
    for path, data in project.contents() if modules else ():
        inside = {stem.name.encode() for stem in packages.intersection(path.parents)}  # `from . import name`
        present = {module for module in modules if module in data} | inside
        starred = star_imports(data)
        for pairs, paths in zip(words, found, strict=True):
            if any(
                module in starred or (module in present and name in data and _is_in_code(name, module, data))
                for module, name in pairs
            ):
                paths.add(path)
    return found


def _is_in_code(name: bytes, module: bytes, data: bytes) -> bool:
    """A field must be outside imports and torch's dotted names; a module must be in an import or a string."""
    if not module:
        return (
            re.search(rb"(?m)^(?![ \t]*(from|import|#)).*(?<!torch)(?<!autograd)%b\b" % re.escape(name), data)
            is not None
        )
    imported = rb"(from|import)\b[^\n]*\b%b\b|from[ \t]+\.+[ \t]+import|^[ \t]*%b\b|[\"'][\w.]*\b%b[.\"']" % (
        (re.escape(module),) * 3
    )
    return bool(re.search(rb"\b%b\b" % re.escape(name), data) and re.search(imported, data, re.M))
