"""Printing and progress, for all subcommands."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import DownloadColumn, Progress


def waiting(what: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(what) if sys.stderr.isatty() else nullcontext()


@contextmanager
def byte_progress(total: int) -> Iterator[Callable[[int], object]]:
    """Show a progress bar on a terminal. Yield a function that takes the number of bytes read so far."""
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Reading", total=total)
        yield lambda done: bar.update(task, completed=done)


def show(text: str) -> None:
    """Print the text. A reader that stops early, as `head` does, must not change the exit status."""
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def error_text(error: Exception) -> str:
    """Return the message of an error. For an error about a file, give the file and the cause without a number."""
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)
