"""Gives small numbers to values that occur many times."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Numbering(dict[Item, int], Generic[Item]):
    """A dict that gives each new key the next number, from 0, when the key is first looked up."""

    def __missing__(self, key: Item) -> int:
        self[key] = number = len(self)
        return number
