"""Calls a function once a module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any


class _Loader:
    def __init__(self, loader: Any, watcher: "_Watcher") -> None:
        self._loader, self._watcher = loader, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._watcher.unfinished.append(module)
        try:
            self._loader.exec_module(module)
        finally:
            self._watcher.unfinished.remove(module)
        self._watcher.call_if_ready()


class _Watcher:
    """It waits for our own modules too: one of them may be what imports it, and is not whole until then."""

    def __init__(self, name: str, call: Callable[[], None]) -> None:
        self._name, self._call = name, call
        self._finding: set[str] = set()
        self.unfinished: list[object] = []

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self._finding or not (
            name == self._name or name.startswith(("opscope.", "opscope_compat."))
        ):
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def call_if_ready(self) -> None:
        if not self.unfinished and sys.modules.get(self._name) is not None and self in sys.meta_path:
            sys.meta_path.remove(self)
            self._call()


def after_import(name: str, call: Callable[[], None]) -> None:
    sys.meta_path.insert(0, watcher := _Watcher(name, call))
    watcher.call_if_ready()
