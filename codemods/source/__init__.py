"""Bytes, cells and positions."""

from codemods.source.syntax import has_unpacking, keyword_value, last_name, string_value
from codemods.source.text import (
    LINE_END,
    MAX_BYTES,
    PythonFile,
    check_size,
    compile_error,
    is_suppressed,
    lost_comments,
    parse,
)
from codemods.source.tree import MAX_DEPTH, Source

__all__ = [
    "LINE_END",
    "MAX_BYTES",
    "MAX_DEPTH",
    "PythonFile",
    "Source",
    "check_size",
    "compile_error",
    "has_unpacking",
    "is_suppressed",
    "keyword_value",
    "last_name",
    "lost_comments",
    "parse",
    "string_value",
]
