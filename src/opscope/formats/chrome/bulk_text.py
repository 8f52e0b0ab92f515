"""Formats millions of rows that differ only in a few numbers, without a Python call per row.

The text is built in a NumPy grid of words. A word is four characters in a uint32, padded with NUL.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opscope.trace.tables import Array, blocks

# A template has PUT where a number goes, and SKIP where one is left out. JSON never contains these characters.
PUT = "\x02"
SKIP = "\x03"
_END_OF_ROW = b"\1"
_ROWS_AT_ONCE = 8192
_WORD_BYTES = 4
_WORD_BASE = 10**_WORD_BYTES


def _words(texts: list[bytes]) -> Array:
    """Return a row of words for each text."""
    word_count = max(math.ceil(max(map(len, texts)) / _WORD_BYTES), 1)
    return np.array(texts, f"S{word_count * _WORD_BYTES}").view(np.uint32).reshape(len(texts), word_count)


# The first half has leading zeros. The second half has none, and serves the highest digits of a number.
_LOWEST_DIGITS = _words([form % n for form in (b"%04d", b"%d") for n in range(_WORD_BASE)]).ravel()
_HIGHER_DIGITS = _LOWEST_DIGITS.copy()
_HIGHER_DIGITS[_WORD_BASE] = 0  # A short number has no digits here, not even "0".
_FRACTIONS = _words([b".%03d" % n for n in range(1000)]).ravel()


def _distinct(*columns: Array) -> tuple[list[tuple[int, ...]], Array]:
    """Return the distinct rows of some small-integer columns, and each row's position among them."""
    key = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        low = int(values.min())
        if (value_count := int(values.max()) - low + 1) > 1:
            if int(key.max()) >= 2**31:  # Renumber, so that the product below fits in 64 bits.
                key = np.unique(key, return_inverse=True)[1]
            key = key * value_count + (values.astype(np.int64) - low)
    distinct, position = np.unique(key, return_inverse=True)
    example = np.empty(len(distinct), np.intp)
    example[position] = np.arange(len(key))
    return list(zip(*(values[example].tolist() for values in columns), strict=True)), position


class Number(NamedTuple):
    """A column of integers to format. With `in_thousandths`, 1500 is written as 1.500."""

    values: Array
    in_thousandths: bool = False

    def words(self, rows: slice) -> Array:
        values = self.values[rows].astype(np.int64)
        rest = np.abs(values)
        groups = []
        if self.in_thousandths:
            whole = rest // 1000
            groups.append(_FRACTIONS.take(rest - whole * 1000))
            rest = whole
        digits = _LOWEST_DIGITS
        while digits is _LOWEST_DIGITS or rest.any():
            higher = rest // _WORD_BASE
            groups.append(digits.take(rest - higher * _WORD_BASE + _WORD_BASE * (higher == 0)))
            rest = higher
            digits = _HIGHER_DIGITS
        if (values < 0).any():
            groups.append(np.where(values < 0, _words([b"-"]).item(), 0).astype(np.uint32))
        return np.stack(groups[::-1], axis=1)


def _split(template: str) -> tuple[list[bytes], list[bool]]:
    """Return the text around the numbers of a template, and whether each number is shown."""
    parts = re.split(f"([{PUT}{SKIP}])", template)
    return [part.encode() for part in parts[::2]], [marker == PUT for marker in parts[1::2]]


def formatted(
    template: Callable[..., str], keys: Sequence[Array], numbers: Sequence[Number]
) -> Iterator[bytes]:
    """Yield the text of all rows. Each row is a comma, and then `template(*keys)` with its numbers filled in."""
    templates: dict[tuple[int, ...], tuple[list[bytes], list[bool]]] = {}
    for block in blocks(len(keys[0]), _ROWS_AT_ONCE):
        distinct, position = _distinct(*(values[block] for values in keys))
        templates = {key: templates.get(key) or _split(",\n" + template(*key)) for key in distinct}
        grid = []
        for index, number in enumerate(numbers):
            if index and (between := _words([pieces[index] for pieces, _ in templates.values()])).any():
                grid.append(between.take(position, axis=0))
            is_shown = np.array([shown[index] for _, shown in templates.values()])
            if is_shown.any():
                grid.append(number.words(block) * is_shown.take(position)[:, None])
        grid.append(_words([_END_OF_ROW]).repeat(len(position), axis=0))
        middles = np.concatenate(grid, axis=1).tobytes().translate(None, b"\0").split(_END_OF_ROW)
        # The first and last pieces are long and differ in length, so they stay out of the grid.
        ends = np.array([(pieces[0], pieces[-1]) for pieces, _ in templates.values()], object)
        parts = [b""] * (3 * len(position))
        parts[0::3] = ends[:, 0].take(position).tolist()
        parts[1::3] = middles[:-1]
        parts[2::3] = ends[:, 1].take(position).tolist()
        yield b"".join(parts)
