"""Turns the steps of a program's optimizers into iterations of its loop, while the program runs."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakSet


class Iterations:
    """An iteration ends when each optimizer of the loop has stepped once.

    At first, every optimizer that exists is expected to step. If one steps twice before the others have stepped,
    the others are not part of the loop, and the end of that one iteration is noticed late.
    """

    def __init__(self, existing: Callable[[], Iterable[Any]]) -> None:
        self._existing = existing
        self._expected: WeakSet[Any] | None = None
        self._stepped: WeakSet[Any] = WeakSet()
        self._unreported = 0
        self.is_irregular = False
        """Whether an optimizer has stepped that was not expected to. The count is then only a guess."""

    def after_steps_of(self, optimizers: Iterable[Any]) -> int:
        """Return how many iterations are reported to end now. More than one means that an end was missed."""
        now = WeakSet(optimizers)
        if not now:
            return 0
        if self._expected is None:
            self._expected = WeakSet(self._existing())
        if not now.isdisjoint(self._stepped):
            self._expected = self._stepped
            self._stepped = WeakSet()
            self._unreported += 1
        self.is_irregular |= bool(self._expected) and not now <= self._expected
        self._stepped |= now
        if not self._expected <= self._stepped:
            return 0
        ended = self._unreported + 1
        self._expected = self._expected or self._stepped
        self._stepped = WeakSet()
        self._unreported = 0
        return ended
