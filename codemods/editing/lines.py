"""What stands around a statement on its lines."""

import re
from typing import Any

from codemods.source import Source

REST_OF_LINE = re.compile(r"[ \t\f]*(#[^\r\n]*)?(\r\n|\r|\n|$)")


def is_alone(source: Source, statement: Any) -> bool:
    start, end = source.span(statement)
    line_start = source.line_start(start)
    is_continued = source.text.endswith(("\\\n", "\\\r\n", "\\\r"), 0, line_start)
    is_first = not source.text[line_start:start].strip() and not is_continued
    return is_first and REST_OF_LINE.match(source.text, end) is not None


def trailing_comment(source: Source, statement: Any) -> str:
    """With the space before it."""
    rest = REST_OF_LINE.match(source.text, source.span(statement)[1])
    return rest[0].rstrip("\r\n") if rest else ""


def is_in_same_cell(source: Source, line: int, other: int) -> bool:
    return source.file.locate(line)[0] == source.file.locate(other)[0]


def comments_above(source: Source, statement: Any) -> list[str]:
    """The comment lines that sit on a statement. Those that open the file are about the file."""
    line = first_line(statement)
    first = line
    while first > 1 and _is_comment(source.line(first - 1)) and is_in_same_cell(source, first - 1, line):
        first -= 1
    if first == line:
        return []
    block = source.block_of(statement)
    if statement is not block[0]:  # the end of a string can look like a comment
        first = max(first, (block[block.index(statement) - 1].end_lineno or 0) + 1)
    elif block is source.tree.body and not any(source.line(at).strip() for at in range(1, first)):
        return []
    return [source.line(at).rstrip("\r\n") for at in range(first, line)]


def first_line(statement: Any) -> int:
    line: int = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return line


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")
