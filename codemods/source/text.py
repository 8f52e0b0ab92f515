"""A Python file's bytes as text, and what can be said of text alone."""

import ast
import io
import re
import tokenize
import warnings
from collections import Counter
from typing import Any

from codemods.findings import SourceError

MAX_BYTES = 5_000_000
LINE_END = re.compile(r"\r\n|\r|\n")
_SUPPRESSION = re.compile(r"(?:#|//).*\bopscope:\s*ignore(?:\[([^\]]*)\])?")


def is_suppressed(line: str, rule: str) -> bool:
    match = _SUPPRESSION.search(line)
    return match is not None and (match[1] is None or rule in match[1].replace(" ", "").split(","))


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SourceError(f"it has {size:,} bytes of code, and the limit is {MAX_BYTES:,}")


def parse(text: str, mode: str = "exec") -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the user's invalid escapes are not our business
        return ast.parse(text, mode=mode)


def compile_error(text: str) -> SyntaxError | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compile(text, "<output>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except SyntaxError as error:
            return error
    return None


def _comments(code: str) -> Counter[str]:
    tokens = tokenize.generate_tokens(io.StringIO(f"({code})", newline=None).readline) if "#" in code else ()
    return Counter(token.string for token in tokens if token.type == tokenize.COMMENT)


def lost_comments(old: str, new: str) -> list[str]:
    """`old` and `new` are each an expression or a simple statement."""
    return list((_comments(old) - _comments(new)).elements())


class PythonFile:
    """How a file holds Python code. `text` is edited, and `code` is the same with any non-Python blanked."""

    runs_in_order = True

    def __init__(self, data: bytes) -> None:
        check_size(len(data))
        self.data = data
        self.skipped_cells: dict[int, str] = {}
        """Why each cell of a notebook that does not parse was blanked, by its number."""
        try:
            self._encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            self.text = self.code = data.decode(self._encoding)
        except (SyntaxError, ValueError, LookupError) as error:
            raise SourceError(f"cannot decode it: {error}") from None
        if self.text.encode(self._encoding) != data:
            raise SourceError(f"its bytes would not survive being rewritten as {self._encoding}")

    def encode(self, text: str) -> bytes:
        return text.encode(self._encoding)

    def locate(self, line: int) -> tuple[int, int]:
        """The cell and the line to report for a line of `text`."""
        return 0, line

    def margin(self, line: int) -> int:
        """How many characters the file has before a line of `text`: a cell's indent, or a prompt."""
        return 0
