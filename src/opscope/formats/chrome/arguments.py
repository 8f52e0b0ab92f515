"""What the arguments of a trace's events say, worked out once for each distinct text."""

import ast
import json
import warnings
from array import array
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

from opscope.formats.chrome.events import Int64, parse_args
from opscope.trace.numbering import Numbering
from opscope.trace.records import as_tuples
from opscope.trace.tables import NONE, Array

ASYNC, PLUGIN, SCOPE, NO_TIME = "Async", "Plug-in", "Scope", "Not counted"
"""Arguments that only our own exports have."""

_SIZES = list[list[Int64 | list[Int64]]]
_MOST_REMEMBERED = 100_000
_LONGEST_LITERAL = 10_000


class Inputs(NamedTuple):
    """The part that goes into a signature."""

    dims: tuple[Any, ...] = ()
    strides: tuple[Any, ...] = ()
    dtypes: tuple[str, ...] = ()
    flops: int = 0
    scope: int = 0
    is_plugin: bool = False
    is_uncounted: bool = False


@lru_cache(maxsize=_MOST_REMEMBERED)
def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
        json.dumps(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        return None
    return value


def _taken(args: dict[str, Any], name: str, kind: Any) -> Any:
    """One of another type stays where it is, as any unknown argument does."""
    if name not in args:
        return None
    try:
        value = msgspec.convert(args[name], kind)
    except (msgspec.ValidationError, UnicodeError):
        return None
    del args[name]
    return value


class Arguments(dict[bytes, int]):
    """Numbers each text of arguments. `column` gives one of `_FACTS` for each number."""

    _FACTS = ("inputs", "values", "args", "stack", "is_async")

    def __init__(self, texts: Numbering[str]) -> None:
        self._texts = texts
        self._facts = array("i")
        self.inputs: Numbering[Inputs] = Numbering()
        self.stacks: Numbering[str] = Numbering()
        self.__missing__(b"{}")  # number 0

    def column(self, fact: str) -> Array:
        return np.array(self._facts[self._FACTS.index(fact) :: len(self._FACTS)], np.int32)

    def __missing__(self, text: bytes) -> int:
        if len(self) > _MOST_REMEMBERED:  # some kinds of event never repeat their arguments
            self.clear()
        self[text] = number = len(self._facts) // len(self._FACTS)
        args = parse_args(text)
        inputs = self._take_inputs(args)
        values = self._take_values(args) if inputs.dims else NONE
        stack, is_async = _taken(args, "Call stack", str), bool(args.pop(ASYNC, False))
        self._facts.extend(
            (self.inputs[inputs], values, self.text_of(args), self.stacks[stack] if stack else NONE, is_async)
        )
        return number

    def text_of(self, args: dict[str, Any]) -> int:
        return self._texts[json.dumps(args, separators=(",", ":"))] if args else NONE

    @staticmethod
    def _take_inputs(args: dict[str, Any]) -> Inputs:
        dims = _taken(args, "Input Dims", _SIZES) or _taken(args, "Input dims", _SIZES) or ()
        is_described = bool(dims) or not args.get("Input type")
        return Inputs(
            dims=as_tuples(dims),
            strides=as_tuples(_taken(args, "Input Strides", _SIZES) or ()) if is_described else (),
            dtypes=tuple(_taken(args, "Input type", list[str]) or ()) if is_described else (),
            flops=_taken(args, "flops", Int64) or 0,
            scope=_taken(args, SCOPE, Int64) or 0,
            is_plugin=bool(args.pop(PLUGIN, False)),
            is_uncounted=bool(args.pop(NO_TIME, False)),
        )

    def _take_values(self, args: dict[str, Any]) -> int:
        texts = _taken(args, "Concrete Inputs", list[str]) or []
        numbers = [_literal(text) if 0 < len(text) < _LONGEST_LITERAL else None for text in texts]
        return self._texts[json.dumps(numbers)] if any(texts) else NONE
