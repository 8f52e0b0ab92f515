"""Progress, for all subcommands."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console
from rich.progress import track

from opscope import old_paths

Item = TypeVar("Item")


def waiting(what: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(what) if sys.stderr.isatty() else nullcontext()


def with_progress(items: Sequence[Item], what: str) -> Iterable[Item]:
    return track(items, what, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else items


if not TYPE_CHECKING:
    __getattr__ = old_paths.moved_names(__name__)
