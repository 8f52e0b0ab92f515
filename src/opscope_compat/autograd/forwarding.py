"""Module-level `__getattr__` functions for the names that torch's profiler modules no longer have."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opscope_compat.moves import LEGACY, NAMES, PROFILER, UTIL, Move
from opscope_compat.warnings import OldUse, is_star_import, outside_shim

Lookup = Callable[[str], Any]
_TYPES = ["typing.Any", "typing.Dict", "typing.List", "typing.Optional", "typing.Tuple"]
_TOOLS = ["collections.defaultdict", "collections.namedtuple", "itertools", "math", "operator.attrgetter"]
_OLD_IMPORTS = {
    PROFILER: [*_TYPES, *_TOOLS, "contextlib.ContextDecorator", "torch.futures.Future", "warnings.warn"],
    UTIL: [*_TYPES, *_TOOLS, "bisect"],
    LEGACY: ["itertools", "warnings.warn"],
    "torch.profiler.profiler": [*_TYPES, "typing.Callable", "typing.Iterable"],
}
"""What each old module imported for its own use. It had no `__all__`, so projects imported these from it too."""


def old_imports(module: str) -> dict[str, str]:
    """Return the names that `module` once imported, each with its full dotted name."""
    return {dotted.rpartition(".")[2]: dotted for dotted in _OLD_IMPORTS.get(module, ())}


def star_exports(module: str) -> list[str]:
    """Return the old imports for `__all__`. `Future` and `warn` could replace the importer's own names."""
    return [name for name in old_imports(module) if name not in ("Future", "warn")]


def resolve(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name) if module else importlib.import_module(name)


def removed_names(module: str) -> dict[str, Move]:
    """Return the names that torch has removed from `module`, or is about to remove."""
    moves = {old.removeprefix(f"{module}."): move for old, move in NAMES.items() if move.broken_in}
    return {name: move for name, move in moves.items() if "." not in name}


def todays_names(module: str, torch_module: ModuleType | None) -> Lookup:
    """Return a lookup of the names that torch's module has today."""

    def look_up(name: str) -> Any:
        if torch_module is None or name.startswith("__") or name not in vars(torch_module):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return vars(torch_module)[name]

    return look_up


def module_getattr(
    module: str, otherwise: Lookup, removed: dict[str, Move] | None = None, find_removed: Lookup = resolve
) -> Lookup:
    """Return a `__getattr__` that gives the `removed` names with a warning, and the old imports without one."""
    warnings = {name: OldUse.of(move) for name, move in (removed or {}).items()}
    imports = old_imports(module)

    def __getattr__(name: str) -> Any:
        if name not in warnings and name not in imports:
            return otherwise(name)
        caller = outside_shim(sys._getframe())
        # torch 1.12.1 lacked most of these names, so a star import must not replace the importer's own.
        if is_star_import(caller) and name in caller.f_locals:
            return caller.f_locals[name]
        if name in imports:
            return resolve(imports[name])
        warnings[name]()
        return find_removed(name)

    return __getattr__
