"""Formats millions of rows that differ only in a few numbers, without a Python call per row."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opscope.trace.tables import Array, blocks

# Places for numbers in a template. JSON text never holds these characters.
PUT, SKIP = "\x02", "\x03"
_ROWS_AT_ONCE = 8192


def _words(texts: list[bytes]) -> Array:
    return np.array(texts, "S4").view(np.uint32)


# Four digits at a time: first with leading zeros, then without, for the highest group of a number.
_LOWEST_DIGITS = _words([b"%04d" % n for n in range(10_000)] + [b"%d" % n for n in range(10_000)])
_HIGHER_DIGITS = np.where(np.arange(20_000) == 10_000, 0, _LOWEST_DIGITS).astype(np.uint32)
_FRACTIONS = _words([b".%03d" % n for n in range(1000)])


def _distinct(*columns: Array) -> tuple[list[tuple[int, ...]], Array]:
    """The distinct rows of some small-integer columns, and each row's position among them."""
    key = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        low, high = int(values.min()), int(values.max())
        if high > low:
            if int(key.max()) >= 2**31:
                key = np.unique(key, return_inverse=True)[1]
            key = key * (high - low + 1) + (values.astype(np.int64) - low)
    distinct, position = np.unique(key, return_inverse=True)
    first = np.empty(len(distinct), np.intp)
    first[position] = np.arange(len(key))
    return list(zip(*(values[first].tolist() for values in columns), strict=True)), position


class Number(NamedTuple):
    values: Array
    in_thousandths: bool = False

    def characters(self, rows: slice) -> Array:
        """A row of characters per value. NUL stands for a place that a value does not need."""
        values = self.values[rows].astype(np.int64)
        rest = np.abs(values)
        groups = []
        if self.in_thousandths:
            rest, fraction = rest // 1000, rest
            groups.append(_FRACTIONS.take(fraction - rest * 1000))
        words = _LOWEST_DIGITS
        while words is _LOWEST_DIGITS or rest.any():
            higher = rest // 10_000
            groups.append(words.take(rest - higher * 10_000 + 10_000 * (higher == 0)))
            rest, words = higher, _HIGHER_DIGITS
        if (values < 0).any():
            groups.append(np.where(values < 0, _words([b"-"])[0], 0).astype(np.uint32))
        return np.stack(groups[::-1], axis=1)


def formatted(
    template: Callable[..., str], keys: Sequence[Array], numbers: Sequence[Number]
) -> Iterator[bytes]:
    """Each row's `template(*keys)` after a comma, with its numbers in the places marked PUT or SKIP."""
    known: dict[tuple[int, ...], tuple[list[bytes], list[bool]]] = {}
    for block in blocks(len(keys[0]), _ROWS_AT_ONCE):
        distinct, position = _distinct(*(values[block] for values in keys))
        known = {key: known.get(key) or _pieces(",\n" + template(*key)) for key in distinct}
        # The first and last pieces are long and uneven, so they are joined rather than laid out in the grid.
        grid = []
        for at, number in enumerate(numbers):
            if at:
                between = np.array([pieces[at] for pieces, _ in known.values()])
                between = (
                    between.astype(f"S{-(-between.itemsize // 4) * 4}")
                    .view(np.uint32)
                    .reshape(len(known), -1)
                )
                if between.any():
                    grid.append(between.take(position, axis=0))
            shown = np.array([shown[at] for _, shown in known.values()])
            if shown.any():
                grid.append(number.characters(block) * shown.take(position)[:, None])
        grid.append(np.full((len(position), 1), _words([b"\1"])[0]))
        middles = np.concatenate(grid, axis=1).tobytes().translate(None, b"\0").split(b"\1")
        ends = np.array([(pieces[0], pieces[-1]) for pieces, _ in known.values()], object).take(
            position, axis=0
        )
        parts = [b""] * (3 * len(position))
        parts[0::3], parts[1::3], parts[2::3] = ends[:, 0].tolist(), middles[:-1], ends[:, 1].tolist()
        yield b"".join(parts)


def _pieces(template: str) -> tuple[list[bytes], list[bool]]:
    parts = re.split(f"([{PUT}{SKIP}])", template)
    return [part.encode() for part in parts[::2]], [mark == PUT for mark in parts[1::2]]
