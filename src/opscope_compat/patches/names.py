"""Restores the names that torch's modules have lost, for `getattr`, `dir()` and star imports."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch
from torch.autograd import profiler as torch_profiler
from torch.autograd import profiler_util as torch_util

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import forwarding, profiler, profiler_legacy, profiler_util
from opscope_compat.patches import undo
from opscope_compat.warnings import called_by_torch


def restore_all() -> None:
    bindings = importlib.import_module(moves.BINDINGS)
    legacy = torch_internals.legacy_module()
    for module in (torch_profiler, torch_util, bindings, torch.autograd, torch.profiler.profiler):
        _restore_names(module)
    _export(torch_profiler, profiler.__all__)
    _export(torch_util, profiler_util.__all__)
    _export(bindings, [name for name in dir(bindings) if not name.startswith("_")])
    if legacy:
        _restore_names(legacy)
        _export(legacy, profiler_legacy.__all__)
    for name in ("_build_table", "_format_memory"):
        _replace_outside_torch(torch_util, name, getattr(profiler_util, name))


def _restore_names(module: ModuleType) -> None:
    removed = forwarding.removed_names(module.__name__)
    missing = {name: move for name, move in removed.items() if name not in vars(module)}

    def successor(name: str) -> Any:
        return forwarding.resolve(str(missing[name].torch))

    find = profiler.removed_name if module.__name__ == moves.PROFILER else successor
    otherwise = vars(module).get("__getattr__") or forwarding.todays_names(module.__name__, module)
    restored = [*missing, *forwarding.old_imports(module.__name__)]
    undo.replace(module, "__getattr__", forwarding.module_getattr(module.__name__, otherwise, missing, find))
    undo.replace(module, "__dir__", lambda: sorted({*vars(module), *restored}))


def _export(module: ModuleType, names: list[str]) -> None:
    """Add `names` to `__all__`. The old modules had no `__all__`, so a star import took all their names."""
    present = set(dir(module))
    exported = [*vars(module).get("__all__", ()), *(name for name in names if name in present)]
    undo.replace(module, "__all__", list(dict.fromkeys(exported)))


def _replace_outside_torch(module: ModuleType, name: str, ours: Any) -> None:
    theirs = getattr(module, name)

    @functools.wraps(theirs)
    def by_caller(*args: Any, **kwargs: Any) -> Any:
        return (theirs if called_by_torch(sys._getframe(1)) else ours)(*args, **kwargs)

    undo.replace(module, name, by_caller)
