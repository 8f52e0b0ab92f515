"""Calls a function once a module has been imported, without importing it."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatcher:
    """An import hook that calls `callback` once the module `name` is complete.

    The callback may need modules whose own import is what imports `name`. So it also waits for every
    module whose name starts with one of `prefixes`. It can be called several times, until `stop()`.
    """

    def __init__(self, name: str, callback: Callable[[], None], prefixes: tuple[str, ...]) -> None:
        self._name = name
        self._callback = callback
        self._prefixes = prefixes
        self._unfinished: list[str] = []
        self.is_paused = False
        """While this is true, imports pass untouched."""

    @property
    def is_started(self) -> bool:
        return self in sys.meta_path

    def start(self) -> None:
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.is_paused or not (name == self._name or name.startswith(self._prefixes)):
            return None
        # The finders before this one have declined, or are watchers that wait for this answer.
        finders: list[Any] = list(sys.meta_path)
        later_finders = finders[finders.index(self) + 1 :] if self in finders else []
        for finder in later_finders:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _ReportingLoader(spec.loader, self)
                return spec  # type: ignore[no-any-return]
        return None

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Hold the callback back during an import."""
        self._unfinished.append(name)
        try:
            yield
        finally:
            self._unfinished.remove(name)

    def call_if_ready(self) -> None:
        if self.is_started and not self._unfinished and sys.modules.get(self._name) is not None:
            self._callback()


class _ReportingLoader:
    """Wraps a module's loader, and tells the watcher when the module has run."""

    def __init__(self, loader: Any, watcher: ImportWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with self._watcher.importing(module.__name__):
            self._loader.exec_module(module)
        self._watcher.call_if_ready()


def after_import(name: str, callback: Callable[[], None]) -> None:
    """Call `callback` once, when the module `name` is complete and none of our modules is being imported."""

    def call_once() -> None:
        watcher.stop()
        callback()

    watcher = ImportWatcher(name, call_once, ("opscope.", "opscope_compat."))
    watcher.start()
    watcher.call_if_ready()
