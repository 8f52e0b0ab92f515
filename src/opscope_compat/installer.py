"""`install()` and `uninstall()`: patch torch now, or as soon as something imports it.

The patches need the shim's own modules, and one of those may be what is importing torch, as when a pickle names it.
So they wait until no such import is under way. For the same reason they import no part of the core that needs torch.
"""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opscope_compat.moves import MODULES

_unfinished_imports: list[str] = []
_patching = threading.RLock()
_is_patched = False
_wants_fast = False


class _AfterTorchImport:
    """Importing torch ourselves would defeat a script that sets OMP_NUM_THREADS first."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _is_patched or not (name == "torch" or name.startswith("opscope_compat.")):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _PatchingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with _importing(module.__name__):
            self._loader.exec_module(module)
        _patch_if_ready()


class _ExplainRemovedModules:
    """Last on the path, so it is asked only for modules that nobody has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if move := MODULES.get(name):
            raise ModuleNotFoundError(
                f"{name} was removed from torch and cannot be restored. {move.advice}", name=name
            )


_before_torch = _AfterTorchImport()
_explainer = _ExplainRemovedModules()


@contextmanager
def _importing(name: str) -> Iterator[None]:
    _unfinished_imports.append(name)
    try:
        yield
    finally:
        _unfinished_imports.remove(name)


def _patch_if_ready() -> None:
    if not _unfinished_imports and _before_torch in sys.meta_path:
        _patch()


def _patch() -> None:
    global _is_patched
    if sys.modules.get("torch") is None or (_is_patched and not _wants_fast):
        return
    # Outside the lock, since an import may wait for another thread.
    with _importing("opscope_compat.patches"):
        from opscope_compat import patches
    with _patching:
        if not _is_patched and _before_torch in sys.meta_path:
            _is_patched = True
            patches.apply()
        if _is_patched and _wants_fast:
            patches.make_fast()


def install(fast: bool = False) -> None:
    """Make the old API work under its `torch.*` spellings. Calling it again does nothing.

    With `fast`, `torch.profiler.profile` records on opscope's core too, until `uninstall()`.
    """
    global _wants_fast
    with _patching:
        _wants_fast |= fast
        if _before_torch not in sys.meta_path:
            sys.meta_path.insert(0, _before_torch)
            sys.meta_path.append(_explainer)
    _patch()


def uninstall() -> None:
    """Give torch its own behaviour back. Objects made meanwhile keep theirs."""
    global _is_patched, _wants_fast
    with _patching:
        _wants_fast = False
        if _before_torch not in sys.meta_path:
            return
        sys.meta_path.remove(_before_torch)
        sys.meta_path.remove(_explainer)
        if _is_patched:
            sys.modules["opscope_compat.patches"].revert()
            _is_patched = False
