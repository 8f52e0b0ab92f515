"""What torch.compile's guards cost on one call, by frame, cache entry and source."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from opscope.errors import ProfilerError
from opscope.formats.renderers import plain_table
from opscope.guards import dynamo
from opscope.guards.timing import EntryTimer, GuardNode, Timing
from opscope.units import format_share, format_time

_TIMED_CALLS = 5


@dataclass
class EntryReport:
    function: str
    location: str
    position: int
    """Dynamo tries a frame's entries in order, and stops at the first hit."""
    failed_guard: str | None
    is_checked: bool
    timing: Timing
    sources: list[GuardNode]
    """The tree of a hit. A miss stops at its failing guard, so it has none."""
    calls: int = 1

    @property
    def hit(self) -> bool:
        return self.failed_guard is None


@dataclass
class GuardReport:
    entries: list[EntryReport]
    call_us: float

    @property
    def total_us(self) -> float:
        return sum(entry.timing.median_us * entry.calls for entry in self.entries if entry.is_checked)

    @property
    def share(self) -> float:
        return self.total_us / self.call_us

    def table(self, max_depth: int = 3, max_children: int = 8) -> str:
        def lines(nodes: list[GuardNode], depth: int) -> Iterator[tuple[str, str, float, str]]:
            for node in nodes[:max_children] if depth <= max_depth else ():
                yield "  " * depth + node.name[:70], str(node.guards), node.time_us, ""
                yield from lines(node.children, depth + 1)
            if depth <= max_depth and (rest := nodes[max_children:]):
                guards, time_us = sum(node.guards for node in rest), sum(node.time_us for node in rest)
                yield "  " * depth + f"{len(rest)} more", str(guards), time_us, ""

        rows, notes = [], []
        for entry in self.entries:
            outcome = ("hit" if entry.hit else "miss") + ", not reached" * (not entry.is_checked)
            title = f"{entry.function} [{entry.position}]"
            rows.append(
                (
                    f"{title}: {outcome}" + f", {entry.calls} times" * (entry.calls > 1),
                    "",
                    entry.timing.median_us,
                    format_time(entry.timing.spread_us),
                )
            )
            rows += lines(entry.sources, 1)
            notes += [f"{title} ({entry.location}) fails on: {entry.failed_guard}\n"] * (not entry.hit)
        columns: dict[str, Callable[[Any], object]] = {
            "Cache entry and source": lambda row: row[0],
            "Guards": lambda row: row[1],
        }
        columns |= {"Median": lambda row: format_time(row[2]), "Spread": lambda row: row[3]}
        share = format_share(self.total_us, self.call_us)
        total = (
            f"Guards take {format_time(self.total_us)}, {share} of a call of {format_time(self.call_us)}.\n"
        )
        return plain_table(columns, rows) + "".join(notes) + total

    __str__ = table


class GuardProfiler:
    """With `cold`, the CPU's caches are emptied before each check, and only the top level of sources is timed."""

    def __init__(self, *, cold: bool = False) -> None:
        self._cold = cold
        self._dynamo = dynamo.Dynamo()

    def profile(self, compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> GuardReport:
        if not callable(compiled):
            raise TypeError(f"profile_guards needs a compiled function or module, not {compiled!r}")
        frames: dict[CodeType, list[EntryReport]] = {}

        def on_frame(code: CodeType, roots: list[Any], variables: dict[str, Any]) -> None:
            if code not in frames:
                frames[code] = list(self._entries(code, roots, variables))
            else:
                for entry in frames[code]:
                    entry.calls += 1

        with self._dynamo.frozen_cache():
            self._dynamo.watch(lambda: compiled(*args, **kwargs), on_frame)
            if not frames:
                raise ProfilerError(
                    "the call reached nothing compiled: wrap it in torch.compile, and call it once first"
                )
            seconds: list[float] = []
            while len(seconds) < _TIMED_CALLS and sum(seconds) < 0.5:
                started = time.perf_counter()
                compiled(*args, **kwargs)
                seconds.append(time.perf_counter() - started)
        return GuardReport(
            [entry for entries in frames.values() for entry in entries], statistics.median(seconds) * 1e6
        )

    def _entries(self, code: CodeType, roots: list[Any], variables: dict[str, Any]) -> Iterator[EntryReport]:
        is_checked = True
        for position, root in enumerate(roots):
            failure = dynamo.failure_of(root, variables)
            timer = EntryTimer(root, variables, self._dynamo.empty_check, self._cold)
            timing, sources = timer.by_source() if failure is None else (timer.whole(), [])
            location = f"{code.co_filename}:{code.co_firstlineno}"
            yield EntryReport(code.co_name, location, position, failure, is_checked, timing, sources)
            is_checked &= failure is not None


def profile_guards(compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> GuardReport:
    """Time the guards of `compiled(*args, **kwargs)`, warm. It is called up to six times, and nothing is compiled."""
    return GuardProfiler().profile(compiled, *args, **kwargs)
