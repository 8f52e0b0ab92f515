"""Printing and progress, for all subcommands."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import DownloadColumn, Progress, track

Item = TypeVar("Item")


def waiting(what: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(what) if sys.stderr.isatty() else nullcontext()


def with_progress(items: Sequence[Item], what: str) -> Iterable[Item]:
    return track(items, what, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else items


@contextmanager
def byte_progress(total: int) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes the bytes read so far."""
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda done: bar.update(task, completed=done)


def show(text: str) -> None:
    """A reader who has seen enough, as `head` has, changes nothing of the outcome."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
