"""Turns the steps of a program's optimizers into iterations of its loop, both while it runs and afterwards."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any
from weakref import WeakSet


class Iterations:
    """An iteration ends when each optimizer of the loop has stepped once.

    At first, every optimizer that exists is expected to step. If one steps twice before the others have stepped,
    the others step only now and then, and nothing waits for them again. The end of that one iteration is noticed late.
    """

    def __init__(self, existing: Callable[[], Iterable[Any]]) -> None:
        self._existing = existing
        self._expected: WeakSet[Any] | None = None
        self._stepped: WeakSet[Any] = WeakSet()
        self._last_time = 0
        self._missed: list[int] = []

    def after_steps_of(self, optimizers: Iterable[Any], time_ns: int) -> list[int]:
        """If an iteration ends now, return `time_ns`, after the times of any ends that were missed."""
        now = WeakSet(optimizers)
        if not now:
            return []
        if self._expected is None:
            self._expected = WeakSet(self._existing())
        if not now.isdisjoint(self._stepped):
            self._expected = (self._expected & self._stepped) or self._stepped
            self._stepped = WeakSet()
            self._missed.append(self._last_time)
        self._stepped |= now
        self._last_time = time_ns
        return self._end() if self._expected <= self._stepped else []

    def finish(self) -> list[int]:
        """Return the ends that are not yet reported, when no more optimizers will step."""
        return self._missed if self._stepped.isdisjoint(self._expected or ()) else self._end()

    def _end(self) -> list[int]:
        ends = [*self._missed, self._last_time]
        self._expected = self._expected or self._stepped
        self._stepped = WeakSet()
        self._missed = []
        return ends


class _Optimizer:
    """Stands for an optimizer that a profile knows only by its number."""


def iteration_ends(calls: Sequence[tuple[int, Collection[int]]]) -> list[int]:
    """Return the ends that a running job finds. Each call is a time, and the optimizers that had stepped by then."""
    optimizers = {number: _Optimizer() for _, numbers in calls for number in numbers}
    if all(len(numbers) == len(optimizers) for _, numbers in calls):
        return [time_ns for time_ns, _ in calls]
    iterations = Iterations(optimizers.values)
    ends = []
    for time_ns, numbers in calls:
        ends += iterations.after_steps_of(map(optimizers.get, numbers), time_ns)
    return ends + iterations.finish()
