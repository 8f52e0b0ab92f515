"""Handles Ctrl-C and similar signals: raises them as an exception, or delays them until it is safe to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

STOPPING = [
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


def number_of(interrupt: KeyboardInterrupt) -> int:
    return interrupt.number if isinstance(interrupt, Interrupted) else signal.SIGINT


@contextmanager
def _handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    previous = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for number in STOPPING:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):  # nohup ignores SIGHUP
                    previous[number] = signal.signal(number, lambda received, _: handler(received))
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _interrupt(number: int) -> None:
    raise Interrupted(number)


def raised() -> AbstractContextManager[None]:
    return _handled_by(_interrupt)


@contextmanager
def held() -> Iterator[Callable[[], None]]:
    """Yield a function that raises Interrupted if a signal has arrived. A signal after its last call is ignored."""
    received: list[int] = []

    def stop_if_asked() -> None:
        if received:
            raise Interrupted(received[0])

    with _handled_by(received.append):
        yield stop_if_asked
