"""Finds the lines of source code around a finding's place."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opscope.trace.context import SourceFile
from opscope.utils.source_text import digest_of, lines_of

_LINES_AROUND = 3
_LONGEST_LINE = 300


class Excerpt(NamedTuple):
    file: str
    line: int
    first_line: int
    lines: list[str]
    """It is empty if the file is not at hand, or has changed."""


def _unchanged_lines(source: SourceFile, profile: Path | None) -> list[str]:
    """The program probably ran in this folder, or in one around its profile."""
    folders = [Path(), *(profile.resolve().parents if profile else ())]
    for path in (source.path, *(os.path.abspath(folder / source.path) for folder in folders)):
        if (lines := lines_of(path)) and digest_of(lines) == source.digest:
            return lines
    return []


def excerpt_for(text: str, sources: Iterable[SourceFile], profile: Path | None) -> Excerpt | None:
    """Return the lines around the first place in the text that is in one of the user's files."""
    places = (
        (re.search(rf"(?<![^ ]){re.escape(source.name)}\((\d{{1,9}})\)", text), source) for source in sources
    )
    found = min(((match.start(), int(match[1]), source) for match, source in places if match), default=None)
    if found is None:
        return None
    _, line, source = found
    first = max(line - _LINES_AROUND, 1)
    lines = _unchanged_lines(source, profile)[first - 1 : line + _LINES_AROUND]
    return Excerpt(source.name, line, first, [text.rstrip("\n")[:_LONGEST_LINE] for text in lines])
