"""Sets attributes so that `uninstall()` can put back what was there."""

from typing import Any

_ABSENT = object()
_earlier: list[tuple[Any, str, Any]] = []


def replace(target: Any, name: str, value: Any) -> None:
    _earlier.append((target, name, vars(target).get(name, _ABSENT)))
    setattr(target, name, value)


def put_back() -> None:
    while _earlier:
        target, name, value = _earlier.pop()
        if value is _ABSENT:
            delattr(target, name)
        else:
            setattr(target, name, value)
