"""A Jupyter notebook as one piece of Python. Only the source of changed cells is written back."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from codemods.findings import SourceError
from codemods.source.text import LINE_END, PythonFile, check_size, parse

_BOUNDARY = "\n# <end of notebook cell>\n"
_PYTHON_CELL_MAGIC = re.compile(r"\s*%%(time|timeit|capture|prun)\b")
_TIMED = re.compile(r"(\s*)(%time(?:it)?\s+(?:-[nrp]\s*\d+\s+|-[oqct]\s+)*)(?![-\s]|for |with |if |while )")
_AUTOMAGIC = re.compile(r"(\s*)((?:pip|conda|cd|ls|cat|cp|mv|rm|mkdir|env|run|load_ext|matplotlib) .*)", re.S)
_ESCAPE = re.compile(r"(\s*(?:[\w.]+(?:\s*,\s*[\w.]+)*\s*=\s*)?)([%!?].*|[\w.]+\?\??\s*)$", re.S)
_SPACE = re.compile(r"[\s,:]*")


def _members(text: str, at: int) -> Iterator[tuple[int, int]]:
    """The spans of a JSON array's items, or of an object's keys and values in turn."""
    decoder = json.JSONDecoder()
    at += 1
    while text[at := _SPACE.match(text, at).end()] not in "]}":  # type: ignore[union-attr]
        start, at = at, decoder.raw_decode(text, at)[1]
        yield start, at


def _value_span(text: str, at: int, key: str) -> tuple[int, int]:
    spans = list(_members(text, at))
    return {
        json.loads(text[slice(*name)]): value for name, value in zip(spans[::2], spans[1::2], strict=True)
    }[key]


def _first_bad_line(code: str) -> int | None:
    """None if `code` parses, else the line that does not."""
    try:
        parse(code)
    except SyntaxError as error:
        return error.lineno or 1
    except (ValueError, RecursionError, MemoryError):
        pass  # reported when the whole notebook is parsed
    return None


def _blank(line: str) -> str:
    return re.sub(r"[^\r\n]", " ", line)


def _without_magics(cell: str) -> str:
    """The cell with IPython's syntax overwritten, so that every character keeps its place.

    Only lines that Python rejects are touched: `% x` may be the rest of an expression, or in a string.
    """
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", cell)
    if cell.lstrip().startswith("%%"):
        if not _PYTHON_CELL_MAGIC.match(cell):
            return _blank(cell)
        first = next(at for at, line in enumerate(lines) if line.strip())
        lines[first] = _blank(lines[first])
    while (number := _first_bad_line("".join(lines))) is not None and number <= len(lines):
        line = lines[number - 1]
        if timed := _TIMED.match(line):
            lines[number - 1] = timed[1] + "0;".ljust(len(timed[2])) + line[timed.end() :]
        elif escape := _ESCAPE.match(line) or _AUTOMAGIC.match(line):
            lines[number - 1] = escape[1] + "_" + _blank(escape[2][1:])
            while line.rstrip().endswith("\\") and number < len(lines):
                line, lines[number] = lines[number], _blank(lines[number])
                number += 1
        else:
            break
    return "".join(lines)


class Notebook(PythonFile):
    runs_in_order = False

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            self._json = data.decode()
            start = self._json.index("{")
            document = json.loads(self._json[start:])
            cells = _members(self._json, _value_span(self._json, start, "cells")[0])
            language = document.get("metadata", {}).get("kernelspec", {}).get("language", "python")
            self._cells = [
                (number, _value_span(self._json, span[0], "source"), "".join(cell["source"]))
                for number, (span, cell) in enumerate(zip(cells, document["cells"], strict=True), 1)
                if cell["cell_type"] == "code" and language.lower().startswith("python")
            ]
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            raise SourceError(f"it is not a version 4 notebook: {type(error).__name__}: {error}") from None
        sources = [source for _, _, source in self._cells]
        check_size(sum(map(len, sources)))
        self.text = _BOUNDARY.join(sources)
        self.code = _BOUNDARY.join(map(_without_magics, sources))
        self._first_lines = list(
            accumulate((len(LINE_END.findall(source + _BOUNDARY)) for source in sources), initial=1)
        )

    def locate(self, line: int) -> tuple[int, int]:
        at = min(bisect_right(self._first_lines, line), len(self._cells)) - 1
        return self._cells[at][0], line - self._first_lines[at] + 1

    def encode(self, text: str) -> bytes:
        # A statement that is removed from the end of a cell takes the boundary's line end with it.
        new_sources = re.split(f"\n?{re.escape(_BOUNDARY[1:])}", text)
        pieces, done = [], 0
        for (_, (start, end), old), new in zip(self._cells, new_sources, strict=True):
            if new != old:
                pieces += [self._json[done:start], self._in_style_of(self._json[start:end], new)]
                done = end
        return "".join([*pieces, self._json[done:]]).encode()

    def _in_style_of(self, written: str, source: str) -> str:
        escaped = self._json.isascii()
        if written.startswith('"'):
            return json.dumps(source, ensure_ascii=escaped)
        lead, tail = written[1:].partition('"')[0], written[:-1].rpartition('"')[2]
        lines = (json.dumps(line, ensure_ascii=escaped) for line in re.findall(r"[^\n]*\n|[^\n]+", source))
        return f"[{lead}{(',' + (lead or ' ')).join(lines)}{tail}]"
