"""A Jupyter notebook as one piece of Python. Only the source of changed cells is written back."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from codemods.findings import SourceError
from codemods.source.cell import Cell
from codemods.source.text import LINE_END, PythonFile, check_size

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


def _language(document: dict[str, Any]) -> Any:
    """Tools that strip a notebook's metadata may leave either entry out, or null."""
    metadata = document.get("metadata") or {}
    kernel, info = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
    return kernel.get("language") or info.get("name") or "python"


class Notebook(PythonFile):
    runs_in_order = False

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            self._json = data.decode()
            start = self._json.index("{")
            document = json.loads(self._json[start:])
            cells = _members(self._json, _value_span(self._json, start, "cells")[0])
            language = _language(document)
            found = [
                (number, _value_span(self._json, span[0], "source"), "".join(cell["source"]))
                for number, (span, cell) in enumerate(zip(cells, document["cells"], strict=True), 1)
                if cell["cell_type"] == "code" and language.lower().startswith("python")
            ]
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
            raise SourceError(f"it is not a version 4 notebook: {type(error).__name__}: {error}") from None
        check_size(sum(len(source) for _, _, source in found))
        self._numbers = [number for number, _, _ in found]
        self._spans = [span for _, span, _ in found]
        self._cells = [Cell(source) for _, _, source in found]
        self.skipped_cells = {
            number: cell.skipped
            for number, cell in zip(self._numbers, self._cells, strict=True)
            if cell.skipped
        }
        self._mark = "# <end of notebook cell>"
        while any(self._mark in cell.source for cell in self._cells):
            self._mark += ">"
        boundary = f"\n{self._mark}\n"
        self.text = boundary.join(cell.text for cell in self._cells)
        self.code = boundary.join(cell.code for cell in self._cells)
        self._first_lines = list(
            accumulate((len(LINE_END.findall(cell.text + boundary)) for cell in self._cells), initial=1)
        )

    def _place(self, line: int) -> tuple[int, int]:
        at = min(bisect_right(self._first_lines, line), len(self._cells)) - 1
        return at, line - self._first_lines[at] + 1

    def locate(self, line: int) -> tuple[int, int]:
        at, line = self._place(line)
        return self._numbers[at], line

    def margin(self, line: int) -> int:
        at, line = self._place(line)
        return len(self._cells[at].margin(line))

    def encode(self, text: str) -> bytes:
        if text == self.text:
            return self.data
        # A statement that is removed from the end of a cell takes the boundary's line end with it.
        texts = re.split(f"\n?{re.escape(self._mark)}\n", text)
        pieces, done = [], 0
        for (start, end), cell, new in zip(self._spans, self._cells, texts, strict=True):
            if new != cell.text:
                written = self._in_style_of(self._json[start:end], cell.with_text(new))
                pieces += [self._json[done:start], written]
                done = end
        return "".join([*pieces, self._json[done:]]).encode()

    def _in_style_of(self, written: str, source: str) -> str:
        escaped = self._json.isascii()
        if written.startswith('"'):
            return json.dumps(source, ensure_ascii=escaped)
        lead, tail = written[1:].partition('"')[0], written[:-1].rpartition('"')[2]
        lines = (json.dumps(line, ensure_ascii=escaped) for line in re.findall(r"[^\n]*\n|[^\n]+", source))
        return f"[{lead}{(',' + (lead or ' ')).join(lines)}{tail}]"
