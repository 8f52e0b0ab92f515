"""The names that torch's modules have lost, to `getattr`, `dir()` and star imports."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

from torch.autograd import profiler_util as torch_util

from opscope_compat import moves, torch_internals
from opscope_compat.autograd import forwarding, profiler, profiler_legacy, profiler_util
from opscope_compat.patches import undo
from opscope_compat.warnings import called_by_torch


def restore_all() -> None:
    torch_profiler, bindings = map(importlib.import_module, (moves.PROFILER, moves.BINDINGS))
    for module in (torch_profiler, bindings, importlib.import_module("torch.autograd")):
        _restore_names(module)
    _export(torch_profiler, profiler.__all__)
    _export(torch_util, profiler_util.__all__)
    _export(bindings, [name for name in dir(bindings) if not name.startswith("_")])
    if legacy := torch_internals.legacy_module():
        _export(legacy, profiler_legacy.__all__)
    for name in ("_build_table", "_format_memory"):
        _replace_outside_torch(torch_util, name, getattr(profiler_util, name))


def _restore_names(module: ModuleType) -> None:
    removed = forwarding.removed_names(module.__name__)
    missing = {name: move for name, move in removed.items() if name not in vars(module)}

    def successor(name: str) -> Any:
        return forwarding.resolve(str(missing[name].torch))

    find = profiler._removed if module.__name__ == moves.PROFILER else successor
    forward = forwarding.forwarder(module.__name__, missing, find, vars(module).get("__getattr__"))
    undo.replace(module, "__getattr__", forward)
    undo.replace(module, "__dir__", lambda: sorted({*vars(module), *missing}))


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
