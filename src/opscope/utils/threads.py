"""Identifies threads without making Python list those that it did not start, and runs tasks in threads."""

import os
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Result = TypeVar("Result")
_MOST_THREADS = 4
"""Each needs memory for its own temporary arrays."""
_own = threading.local()


class Thread:
    """A thread. `threading.current_thread()` would add an unlisted thread to `threading.enumerate()` for ever."""

    def __init__(self) -> None:
        ident = threading.get_ident()
        self._listed = next((thread for thread in threading.enumerate() if thread.ident == ident), None)

    @property
    def name(self) -> str:
        return "unnamed" if self._listed is None else self._listed.name

    def is_alive(self) -> bool:
        return self._listed is None or self._listed.is_alive()


def this_thread() -> Thread:
    """Return the same object for each call on one thread."""
    if not hasattr(_own, "thread"):
        _own.thread = Thread()
    thread: Thread = _own.thread
    return thread


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def results_of(tasks: Sequence[Callable[[], Result]], in_threads: bool) -> list[Result]:
    """Run the tasks. Threads help with large arrays, because NumPy and zlib release the GIL."""
    if not in_threads:
        return [task() for task in tasks]
    from concurrent.futures import ThreadPoolExecutor  # A job imports this module before its first line.

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(lambda task: task(), tasks))
