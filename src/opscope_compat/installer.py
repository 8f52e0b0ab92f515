"""`install()` and `uninstall()`: patch torch now, or as soon as something imports it.

The patches need the shim's own modules, and one of those may be what is importing torch, as when a pickle names it.
So they wait until no such import is under way. For the same reason they import no part of the core that needs torch.
"""

import sys
import threading
from collections.abc import Sequence
from types import ModuleType

from opscope.startup.after_import import ImportWatcher
from opscope_compat.moves import MODULES

_patching = threading.RLock()
_is_patched = False
_wants_fast = False


class _ExplainRemovedModules:
    """Last on the path, so it is asked only for modules that nobody has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if move := MODULES.get(name):
            raise ModuleNotFoundError(
                f"{name} was removed from torch and cannot be restored. {move.advice}", name=name
            )


def _patch() -> None:
    global _is_patched
    if sys.modules.get("torch") is None or (_is_patched and not _wants_fast):
        return
    # Outside the lock, since an import may wait for another thread.
    with _torch_watcher.importing("opscope_compat.patches"):
        from opscope_compat import patches
    with _patching:
        if not _is_patched and _torch_watcher.is_started:
            _is_patched = True
            _torch_watcher.is_paused = True
            patches.apply()
        if _is_patched and _wants_fast:
            patches.make_fast()


# Importing torch ourselves would defeat a script that sets OMP_NUM_THREADS first.
_torch_watcher = ImportWatcher("torch", _patch, prefixes=("opscope_compat.",))
_explainer = _ExplainRemovedModules()


def install(fast: bool = False) -> None:
    """Make the old API work under its `torch.*` spellings. Calling it again does nothing.

    With `fast`, `torch.profiler.profile` records on opscope's core too, until `uninstall()`.
    """
    global _wants_fast
    with _patching:
        _wants_fast |= fast
        if not _torch_watcher.is_started:
            _torch_watcher.start()
            sys.meta_path.append(_explainer)
    _patch()


def uninstall() -> None:
    """Give torch its own behaviour back. Objects made meanwhile keep theirs."""
    global _is_patched, _wants_fast
    with _patching:
        _wants_fast = False
        if not _torch_watcher.is_started:
            return
        _torch_watcher.stop()
        sys.meta_path.remove(_explainer)
        if _is_patched:
            sys.modules["opscope_compat.patches"].revert()
            _is_patched = False
            _torch_watcher.is_paused = False
