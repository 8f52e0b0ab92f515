"""The names that torch's modules have lost, to `getattr`, `dir()` and star imports."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch
from torch.autograd import profiler_util as torch_util

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import borrowed, forwarding, profiler, profiler_legacy, profiler_util
from opscope_compat.patches import undo
from opscope_compat.warnings import called_by_torch


def restore_all() -> None:
    torch_profiler, bindings = map(importlib.import_module, (moves.PROFILER, moves.BINDINGS))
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
    otherwise = forwarding.borrowed_names(module.__name__, vars(module).get("__getattr__"))
    restored = [*missing, *borrowed.BORROWED.get(module.__name__, ())]
    undo.replace(module, "__getattr__", forwarding.forwarder(module.__name__, missing, find, otherwise))
    undo.replace(module, "__dir__", lambda: sorted({*vars(module), *restored}))


def _export(module: ModuleType, names: list[str]) -> None:
    """The old modules had no `__all__`, so a star import took more."""
    present = set(dir(module))
    exported = [*vars(module).get("__all__", ()), *(name for name in names if name in present)]
    undo.replace(module, "__all__", list(dict.fromkeys(exported)))


def _replace_outside_torch(module: ModuleType, name: str, ours: Any) -> None:
    theirs = getattr(module, name)

    @functools.wraps(theirs)
    def by_caller(*args: Any, **kwargs: Any) -> Any:
        return (theirs if called_by_torch(sys._getframe(1)) else ours)(*args, **kwargs)

    undo.replace(module, name, by_caller)
