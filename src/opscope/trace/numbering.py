"""Small numbers for things that come up again and again."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Numbering(dict[Item, int], Generic[Item]):
    """Numbers each key on first use."""

    def __missing__(self, key: Item) -> int:
        self[key] = number = len(self)
        return number
