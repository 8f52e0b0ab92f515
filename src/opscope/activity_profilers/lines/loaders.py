"""Notes the settings and the worker processes of DataLoaders. This uses private names of torch.utils.data."""

import gc
import os
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, dataloader
from torch.utils.data._utils import signal_handling
from torch.utils.weak import WeakIdKeyDictionary

from opscope.trace.context import Loader
from opscope.utils.wrapping import wrap

_living = WeakIdKeyDictionary()
_settings: dict[Loader, None] = {}
_workers: dict[int, tuple[int, ...]] = {}
listeners: dict[str, Callable[[], None]] = {}
"""These are called when the set of workers changes."""
_undo_hooks: list[Callable[[], None]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.clear)


def forget_unused() -> None:
    """Forget the DataLoaders that no longer exist. They belong to an earlier recording."""
    _settings.clear()
    _settings.update(dict.fromkeys(list(_living.values())))


def settings() -> tuple[Loader, ...]:
    return tuple(_settings)


def workers() -> tuple[int, ...]:
    """Return the process ids of the workers that are running."""
    return tuple(worker for ids in list(_workers.values()) for worker in ids)


def _note_loader(_: object, loader: Any = None) -> None:
    facts = getattr(loader, "__dict__", {})
    if isinstance(count := facts.get("num_workers"), int):
        described = Loader(
            dataset=type(facts.get("dataset")).__name__,
            workers=count,
            is_persistent=bool(facts.get("persistent_workers")),
            pins_memory=bool(facts.get("pin_memory")),
            batch_size=int(facts.get("batch_size") or 0),
            prefetch_factor=int(facts.get("prefetch_factor") or 0),
        )
        _living[loader] = described
        _settings[described] = None


def _note_workers(iterator_id: int, ids: tuple[int, ...] = ()) -> None:
    _workers[iterator_id] = ids
    if not ids:
        del _workers[iterator_id]
    for listener in list(listeners.values()):
        listener()


def is_watching() -> bool:
    return bool(_undo_hooks)


def watch() -> None:
    """Add the hooks, once. They wrap only short calls, which rarely raise, to stay out of tracebacks."""
    if not _undo_hooks:
        _undo_hooks.append(wrap(dataloader._BaseDataLoaderIter, "__init__", before=_note_loader))
        _undo_hooks.append(wrap(signal_handling, "_set_worker_pids", before=_note_workers))
        _undo_hooks.append(wrap(signal_handling, "_remove_worker_pids", before=_note_workers))
        _find_existing()


def stop_watching() -> None:
    while _undo_hooks:
        _undo_hooks.pop()()
    _workers.clear()


def _find_existing() -> None:
    """A recording may start in the middle of an epoch."""
    for thing in gc.get_objects():
        if issubclass(type(thing), DataLoader):
            _note_loader(None, thing)
        elif type(thing) is dataloader._MultiProcessingDataLoaderIter and vars(thing).get("_worker_pids_set"):
            _note_workers(id(thing), tuple(worker.pid or 0 for worker in thing._workers))
