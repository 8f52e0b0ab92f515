"""Module attributes that warn, made from the table."""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opscope_compat.autograd.borrowed import BORROWED
from opscope_compat.moves import NAMES, OLD_MODULES, Move
from opscope_compat.warnings import OldUse, is_star_import, outside_shim

Lookup = Callable[[str], Any]


def resolve(dotted: str) -> Any:
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name) if module else importlib.import_module(name)


def removed_names(module: str) -> dict[str, Move]:
    """The table's names of `module` that torch has dropped or is about to."""
    moves = {old.removeprefix(f"{module}."): move for old, move in NAMES.items() if move.broken_in}
    return {name: move for name, move in moves.items() if "." not in name}


def in_shim(dotted: str) -> str:
    """The old modules' names behave as they did only in our copies of those modules."""
    is_old = dotted.rpartition(".")[0] in OLD_MODULES
    return dotted.replace("torch", "opscope_compat", 1) if is_old else dotted


def borrowed_names(module: str, otherwise: Lookup | None) -> Lookup:
    """A module `__getattr__` for what `module` once imported."""

    def __getattr__(name: str) -> Any:
        if name in BORROWED.get(module, ()):
            caller = outside_shim(sys._getframe())
            if is_star_import(caller) and name in caller.f_locals:
                return caller.f_locals[name]
            return resolve(BORROWED[module][name])
        if otherwise is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return otherwise(name)

    return __getattr__


def rest_of(module: str, torch_module: ModuleType | None) -> Lookup:
    """A drop-in module's `__getattr__`: what `module` once imported, and whatever else it has today."""

    def todays(name: str) -> Any:
        if torch_module is None or name.startswith("__") or name not in vars(torch_module):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return vars(torch_module)[name]

    return borrowed_names(module, todays)


def forwarder(module: str, moves: dict[str, Move], find: Lookup, otherwise: Lookup | None = None) -> Lookup:
    """A module `__getattr__` that warns of each name in `moves`, and gives `find(name)`."""
    uses = {name: OldUse.of(move) for name, move in moves.items()}

    def __getattr__(name: str) -> Any:
        if name not in uses:
            if otherwise is None:
                raise AttributeError(f"module {module!r} has no attribute {name!r}")
            return otherwise(name)
        caller = outside_shim(sys._getframe())
        # On 1.12.1, which lacked most of these, a star import left the importer's own `format_time` alone.
        if is_star_import(caller) and name in caller.f_locals:
            return caller.f_locals[name]
        uses[name]()
        return find(name)

    return __getattr__
