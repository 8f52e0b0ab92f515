"""Progress and tables, for all subcommands."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from opscope.trace.averages import Averages

Item = TypeVar("Item")


def waiting(what: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(what) if sys.stderr.isatty() else nullcontext()


def with_progress(items: Sequence[Item], what: str) -> Iterable[Item]:
    return track(items, what, console=Console(stderr=True), transient=True) if sys.stderr.isatty() else items


def default_order(rows: Averages) -> str:
    return (
        "self_device_time_total" if any(row.self_device_time_total for row in rows) else "self_cpu_time_total"
    )
