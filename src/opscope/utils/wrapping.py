"""Adds our own calls to a function of torch or of the standard library."""

import functools
from collections.abc import Callable
from typing import Any


def _nothing(*_: Any) -> None:
    pass


def wrap(
    owner: Any, name: str, before: Callable[..., object] = _nothing, after: Callable[..., object] = _nothing
) -> Callable[[], None]:
    """Make a function also call `before` and `after`, with its positional arguments. The result undoes this."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        before(*arguments)
        try:
            return original(*arguments, **keywords)
        finally:
            after(*arguments)

    def undo() -> None:
        if getattr(owner, name) is wrapped:  # Otherwise someone has wrapped it again.
            setattr(owner, name, original)

    setattr(owner, name, wrapped)
    return undo
