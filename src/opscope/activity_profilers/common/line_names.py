"""Turns the stacks that the compiled parts have numbered into the lines of a trace."""

from collections.abc import Iterable, Sequence

import numpy as np

from opscope.activity_profilers.common.frame_names import FrameNames, is_own
from opscope.trace.numbering import Numbering
from opscope.trace.records import MODULE_PREFIX, Frame
from opscope.trace.tables import NONE, Array

Tree = tuple[Sequence[tuple[str, int, str]], Sequence[tuple[int, int]]]
"""Each distinct file, line and function. Then, for each node, its position among those and its parent."""


class Lines:
    def __init__(self, known: Iterable[Frame] = ()) -> None:
        self._lines: Numbering[Frame] = Numbering()
        for line in known:
            self._lines[line]

    def as_list(self) -> list[Frame]:
        return list(self._lines)

    def add(self, trees: Iterable[Tree]) -> Array:
        """Return the line of each node of the trees, with an extra last element that maps NONE to NONE."""
        return np.array([*(line for tree in trees for line in self._lines_of(*tree)), NONE], np.int32)

    def _lines_of(
        self, sources: Sequence[tuple[str, int, str]], nodes: Sequence[tuple[int, int]]
    ) -> list[int]:
        """Leave out opscope's own calls. A stack that begins with one is not the program's at all."""
        short = FrameNames()
        names = [
            short.of_place(file, number, function) if file else MODULE_PREFIX + function
            for file, number, function in sources
        ]
        are_own = list(map(is_own, names))
        lines: list[int] = []
        for source, parent in nodes:
            caller = NONE if parent == NONE else lines[parent]
            is_left_out = are_own[source] or (parent != NONE and caller == NONE)
            lines.append(caller if is_left_out else self._lines[Frame(names[source], caller)])
        return lines
