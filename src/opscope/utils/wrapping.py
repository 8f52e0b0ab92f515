"""Adds our own calls to a function of torch or of the standard library."""

import functools
from collections.abc import Callable
from typing import Any


def _nothing(*_: Any) -> None:
    pass


def wrap(
    owner: Any, name: str, before: Callable[..., object] = _nothing, after: Callable[..., object] = _nothing
) -> None:
    """Make a function also call `before` and `after`, with its positional arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        before(*arguments)
        try:
            return original(*arguments, **keywords)
        finally:
            after(*arguments)

    setattr(owner, name, wrapped)
