"""Measures what torch.compile's guards cost in one call, by frame, cache entry and source."""

import statistics
import time
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from opscope.errors import ProfilerError
from opscope.guards import dynamo
from opscope.guards.report import EntryReport, GuardReport
from opscope.guards.timing import EntryTimer
from opscope.pickling import public

_TIMED_CALLS = 5
_TIMED_SECONDS = 0.5  # a slow function is called fewer times


@public
class GuardProfiler:
    """Times the guards that torch.compile checks before it runs compiled code.

    With `cold=True`, the CPU caches are flushed before each check, and only the top-level sources are reported.
    """

    def __init__(self, *, cold: bool = False) -> None:
        self._cold = cold
        self._dynamo = dynamo.Dynamo()

    def profile(self, compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> GuardReport:
        """Time the guards of `compiled(*args, **kwargs)`, which is called up to six times. Nothing is compiled."""
        if not callable(compiled):
            raise TypeError(f"profile_guards needs a compiled function or module, not {compiled!r}.")
        # A frame that is entered again counts as the same only if the same entries hit and miss.
        frames: dict[tuple[CodeType, tuple[bool, ...]], list[EntryReport]] = {}

        def on_frame(code: CodeType, roots: list[Any], variables: dict[str, Any]) -> None:
            hits = tuple(dynamo.failure_of(root, variables) is None for root in roots)
            if (code, hits) not in frames:
                frames[code, hits] = list(self._entries(code, roots, variables))
            else:
                for entry in frames[code, hits]:
                    entry.calls += 1

        with self._dynamo.frozen_cache():
            self._dynamo.watch(lambda: compiled(*args, **kwargs), on_frame)
            if not frames:
                raise ProfilerError(
                    "The call reached nothing compiled. Wrap the function in torch.compile, and call it once first."
                )
            seconds: list[float] = []
            while len(seconds) < _TIMED_CALLS and sum(seconds) < _TIMED_SECONDS:
                started = time.perf_counter()
                compiled(*args, **kwargs)
                seconds.append(time.perf_counter() - started)
        entries = [entry for of_frame in frames.values() for entry in of_frame]
        return GuardReport(entries, call_us=statistics.median(seconds) * 1e6)

    def _entries(self, code: CodeType, roots: list[Any], variables: dict[str, Any]) -> Iterator[EntryReport]:
        is_checked = True
        for position, root in enumerate(roots):
            failure = dynamo.failure_of(root, variables)
            timer = EntryTimer(root, variables, self._dynamo.empty_check, self._cold)
            if failure is None:
                timing, sources = timer.by_source()
            else:
                timing = timer.whole()
                sources = []
            location = f"{code.co_filename}:{code.co_firstlineno}"
            yield EntryReport(code.co_name, location, position, failure, is_checked, timing, sources)
            if failure is None:
                is_checked = False


def profile_guards(compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> GuardReport:
    """Time the guards of `compiled(*args, **kwargs)` with warm CPU caches, and return a `GuardReport`.

    The function is called up to six times, so its side effects repeat. Nothing new is compiled.
    """
    return GuardProfiler().profile(compiled, *args, **kwargs)
