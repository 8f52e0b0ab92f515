"""Keeps the import paths of earlier releases, and pickles that name them, working."""

import importlib
import sys
from types import ModuleType
from typing import Any

_HOMES = {
    "analysis.calls": "flow.calls",
    "analysis.fallbacks": "names.fallbacks",
    "analysis.flow": "flow.engine",
    "analysis.library": "flow.library",
    "analysis.objects": "flow.objects",
    "analysis.old_api": "flow.old_api",
    "analysis.project": "names.project",
    "analysis.reach": "flow.reach rules",
    "analysis.references": "names.references",
    "analysis.scopes": "names.scopes",
    "analysis.trees": "names.trees",
    "analysis.values": "flow.values",
    "analysis.versions": "names.versions",
    "cpp.lookup": "names.cpp",
    "cpp.migration": "migration rules",
    "notebook": "source.notebook",
    "plan": "editing.plan",
    "rewrites.attributes": "flow.lookups decisions.renames",
    "rewrites.call_editing": "editing.calls source.syntax",
    "rewrites.concerns": "decisions.survey source.syntax",
    "rewrites.dotted_imports": "editing.dotted_imports",
    "rewrites.fates": "decisions.targets",
    "rewrites.import_editing": "editing.imports",
    "rewrites.names": "editing.names",
    "rewrites.outcomes": "decisions.outcomes",
    "rewrites.spelling": "editing.spelling",
}
_RENAMED = {
    "Attributes": "Renames",
    "Concern": "Dependence",
    "Concerns": "Survey",
    "Fate": "Target",
    "Fates": "Targets",
    "Thing": "Kind",
}


class _Forwarder(ModuleType):
    def __getattr__(self, name: str) -> Any:
        homes = [] if name.startswith("__") else _HOMES[self.__name__.removeprefix("codemods.")].split()
        for home in homes:
            members = vars(importlib.import_module(f"codemods.{home}"))
            if _RENAMED.get(name, name) in members:
                return members[_RENAMED.get(name, name)]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def forward(old: str) -> None:
    """Makes the old module, or each module of the old package, stand for its successor."""
    for name in (f"codemods.{path}" for path in _HOMES):
        package, _, last = name.rpartition(".")
        if old in (name, package):
            sys.modules[name] = _Forwarder(name)
            setattr(sys.modules[package], last, sys.modules[name])
