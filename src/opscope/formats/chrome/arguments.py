"""Extracts shapes, values and stacks from the arguments of events. Each distinct text is parsed once."""

import ast
import json
import warnings
from array import array
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from opscope.formats.chrome.events import Int64, Sizes, converted, parse_args
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array

# Only opscope's own exports have these arguments.
ASYNC = "Async"
PLUGIN = "Plug-in"
SCOPE = "Scope"
NOT_COUNTED = "Not counted"

_CACHE_SIZE = 100_000
_LONGEST_LITERAL = 10_000


class Inputs(NamedTuple):
    """The arguments that go into a signature."""

    dims: Sizes = ()
    strides: Sizes = ()
    dtypes: tuple[str, ...] = ()
    flops: int = 0
    scope: int = 0
    is_plugin: bool = False
    is_uncounted: bool = False


@lru_cache(maxsize=_CACHE_SIZE)
def _literal(text: str) -> Any:
    """Return the value of a Python literal, or None if it is not a literal that JSON can store."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
        json.dumps(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        return None  # These are the errors that literal_eval and dumps raise for such input.
    return value


def _take(args: dict[str, Any], name: str, kind: Any) -> Any:
    """Remove and return an argument. If it has another type, it stays, like any unknown argument."""
    value = converted(args[name], kind) if name in args else None
    if value is not None:
        del args[name]
    return value


def _take_inputs(args: dict[str, Any]) -> Inputs:
    dims = _take(args, "Input Dims", Sizes) or _take(args, "Input dims", Sizes) or ()
    strides = dtypes = ()
    if dims or not args.get("Input type"):
        strides = _take(args, "Input Strides", Sizes) or ()
        dtypes = _take(args, "Input type", tuple[str, ...]) or ()
    flops = _take(args, "flops", Int64) or 0
    scope = _take(args, SCOPE, Int64) or 0
    is_plugin = bool(args.pop(PLUGIN, False))
    return Inputs(dims, strides, dtypes, flops, scope, is_plugin, bool(args.pop(NOT_COUNTED, False)))


class Arguments(dict[bytes, int]):
    """Gives a number to each distinct text of arguments, and keeps the facts that the text holds."""

    _FACTS = ("inputs", "values", "args", "frame", "is_async")

    def __init__(self, texts: Numbering[str]) -> None:
        self._texts = texts
        self._facts = array("i")
        self.inputs: Numbering[Inputs] = Numbering()
        self.stacks: Numbering[str] = Numbering()
        self.__missing__(b"{}")  # Events without arguments get the number 0.

    def column(self, fact: str) -> Array:
        """Return one of `_FACTS` for each number."""
        return np.array(self._facts[self._FACTS.index(fact) :: len(self._FACTS)], np.int32)

    def __missing__(self, text: bytes) -> int:
        if len(self) > _CACHE_SIZE:  # Some kinds of event never repeat their arguments.
            self.clear()
        self[text] = number = len(self._facts) // len(self._FACTS)
        args = parse_args(text)
        inputs = _take_inputs(args)
        values = self._take_values(args) if inputs.dims else NONE
        stack = _take(args, "Call stack", str)
        frame = self.stacks[stack] if stack else NONE
        is_async = bool(args.pop(ASYNC, False))
        self._facts.extend((self.inputs[inputs], values, self.text_number(args), frame, is_async))
        return number

    def text_number(self, args: dict[str, Any]) -> int:
        """Store `args` among the trace's texts, and return its position there."""
        return self._texts[json.dumps(args, separators=(",", ":"))] if args else NONE

    def _take_values(self, args: dict[str, Any]) -> int:
        texts = _take(args, "Concrete Inputs", list[str]) or []
        values = [_literal(text) if 0 < len(text) < _LONGEST_LITERAL else None for text in texts]
        return self._texts[json.dumps(values)] if any(texts) else NONE
