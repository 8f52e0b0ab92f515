"""`install()` and `uninstall()`: patch torch now, or as soon as something imports it."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from opscope_compat.moves import MODULES


class _AfterTorchImport:
    """Importing torch ourselves would defeat a script that sets OMP_NUM_THREADS first."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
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
        self._loader.exec_module(module)
        if _before_torch in sys.meta_path:
            _patch()


class _ExplainRemovedModules:
    """Last on the path, so it is asked only for modules that nobody has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if move := MODULES.get(name):
            raise ModuleNotFoundError(
                f"{name} was removed from torch and cannot be restored. {move.advice}", name=name
            )


_before_torch = _AfterTorchImport()
_explainer = _ExplainRemovedModules()


def _patch() -> None:
    from opscope_compat import patches

    patches.apply()


def install() -> None:
    """Make the old API work under its `torch.*` spellings. Calling it again does nothing."""
    if _before_torch in sys.meta_path:
        return
    if "torch" in sys.modules:
        _patch()
    sys.meta_path.insert(0, _before_torch)
    sys.meta_path.append(_explainer)


def uninstall() -> None:
    """Give torch its own behaviour back. Objects made meanwhile keep theirs."""
    if _before_torch not in sys.meta_path:
        return
    sys.meta_path.remove(_before_torch)
    sys.meta_path.remove(_explainer)
    if "opscope_compat.patches" in sys.modules:
        sys.modules["opscope_compat.patches"].revert()
