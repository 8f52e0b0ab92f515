"""Keeps the import paths of earlier releases, and pickles that name them, working.

The core itself never comes this way, so these forwards are no part of its layers.
"""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_MOVED_MODULES = {
    "opscope.analysis.dynamo": ["guards.dynamo"],
    "opscope.analysis.guard_timing": ["guards.timing"],
    "opscope.analysis.guards": ["guards.profiler"],
    "opscope.formats.files": ["files"],
    "opscope.result": ["results.profile"],
    "opscope.trace.averages": ["results.averages", "analysis.averages"],
    "opscope.trace.event_list": ["results.events"],
}
_MOVED_NAMES = {
    "opscope.analysis.diff": {"table": "results.diff"},
    "opscope.analysis.memory": {"Memory": "results.memory"},
    "opscope.analysis.modules": {
        "ModuleRows": "results.modules",
        "by_class": "results.modules",
        "by_module": "results.modules",
    },
    "opscope.analysis.ranks": {"Ranks": "results.ranks", "SummedRows": "results.averages"},
    "opscope.cli.output": {"default_order": "results.averages"},
    "opscope.formats.chrome_writer": {
        "merged_trace": "results.chrome",
        "write_chrome_trace": "results.chrome",
    },
    "opscope.formats.data_frames": {
        "as_csv": "formats.renderers",
        "as_json": "formats.renderers",
        "row_records": "results.averages",
    },
    "opscope.formats.html": {"details_of": "results.page", "write_report": "results.page"},
    "opscope.formats.table": {"plain_table": "formats.renderers"},
    "opscope.torch_internals": {"set_eval_frame": "uncompiled"},
}


def find(home: str, name: str) -> Any:
    return getattr(importlib.import_module(f"opscope.{home}"), name)


def moved_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module that some names have left."""

    def forward(name: str) -> Any:
        if name not in _MOVED_NAMES[module]:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return find(_MOVED_NAMES[module][name], name)

    return forward


class _MovedModules:
    """Finds and loads the modules that are gone, each as the public names of its successors."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for home in _MOVED_MODULES[module.__name__]:
            members = vars(importlib.import_module(f"opscope.{home}"))
            vars(module).update({name: value for name, value in members.items() if not name.startswith("_")})


def install() -> None:
    sys.meta_path.append(_MovedModules())
