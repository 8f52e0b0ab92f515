"""Names the stacks of a status by the user's lines."""

from collections.abc import Sequence

import numpy as np

from opscope.analysis.account.functions import Functions, package_of
from opscope.trace.records import Frame
from opscope.trace.status import Status
from opscope.trace.tables import NONE

UNKNOWN_LINE = "an unknown line"


class Places:
    def __init__(self, status: Status) -> None:
        lines = list(status.lines)
        self.of_error = NONE
        """The line at which the program's last exception was raised."""
        for name in status.ending.stack if status.ending else ():
            lines.append(Frame(name, self.of_error))
            self.of_error = len(lines) - 1
        self.lines: Sequence[Frame] = lines
        libraries = status.libraries + (status.ending.libraries if status.ending else ())
        self.functions = Functions(lines, libraries, np.empty(0, np.intp), are_lines=True)

    def name(self, line: int) -> str:
        """Return the innermost line in the user's own code."""
        place = self.functions.place[line]
        return UNKNOWN_LINE if place == NONE else self.lines[place].name

    def stack(self, line: int) -> list[str]:
        """Return the calls, outermost first, without opscope's own. One of opscope's threads has none."""
        names = [self.lines[frame].name for frame in self.functions.path(line)]
        if names and package_of(names[0]) == "opscope":
            return []
        return [name for name in names if package_of(name) != "opscope"]
