"""Reads the user's files, and picks those that mention the profiler."""

import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from codemods.findings import SourceError
from codemods.rules import mentions_cpp_profiler, mentions_profiler
from codemods.writing import signals

if TYPE_CHECKING:
    from concurrent.futures import Executor

PYTHON_SUFFIXES = (".py", ".pyi", ".pyw", ".ipynb")
CPP_SUFFIXES = (".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".cu", ".cuh")
_MIN_FILES_FOR_WORKERS = 2000
_FILES_PER_TASK = 200


def read(path: PurePath) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise SourceError(f"The file cannot be read: {error.strerror}.") from None


def is_python(path: PurePath) -> bool:
    """A script may have no suffix."""
    return path.suffix.lower() in ("", *PYTHON_SUFFIXES)


def is_cpp(path: PurePath) -> bool:
    return path.suffix.lower() in CPP_SUFFIXES


def may_need_migrating(path: PurePath, data: bytes) -> bool:
    if is_cpp(path):
        return mentions_cpp_profiler(data)
    return is_python(path) and mentions_profiler(data)


def inspect(path: Path) -> bool | str:
    """Return whether the file mentions the profiler, or a message if it cannot be read."""
    try:
        return may_need_migrating(path, read(path))
    except SourceError as error:
        return str(error)


def _leave_stopping_to_the_parent() -> None:
    for number in signals.STOPPING:
        signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else signal.SIG_DFL)


def _workers(jobs: int) -> "Executor":
    """Use forks or threads. A new Python process would import the project's modules from the working directory."""
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    from multiprocessing import get_context

    if sys.platform == "linux":
        return ProcessPoolExecutor(jobs, get_context("fork"), _leave_stopping_to_the_parent)
    return ThreadPoolExecutor(jobs)


def inspect_all(paths: Sequence[Path], jobs: int) -> Iterator[bool | str]:
    if jobs <= 1 or len(paths) < _MIN_FILES_FOR_WORKERS:
        yield from map(inspect, paths)
        return
    workers = _workers(jobs)
    try:
        yield from workers.map(inspect, paths, chunksize=_FILES_PER_TASK)
    finally:
        workers.shutdown(cancel_futures=True)
