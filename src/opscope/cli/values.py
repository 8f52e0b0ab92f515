"""Parses the values of options. Each function is a `type` for argparse."""

import math
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from opscope.job.settings import Window

_SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_BYTES_IN = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def duration(text: str) -> float:
    if not (match := re.fullmatch(rf"{_NUMBER}(us|ms|[smh])?", text)):
        raise ArgumentTypeError(f"{text!r} is not a time. Give seconds, or a time such as 20ms, 5m or 1h.")
    return float(match[1]) * _SECONDS_IN[match[2] or "s"]


def size(text: str) -> int:
    if not (match := re.fullmatch(rf"{_NUMBER}([KMGT]?)(I?B)?", text.upper())):
        raise ArgumentTypeError(f"{text!r} is not a size. Give bytes, or a size such as 500M or 64G.")
    return int(float(match[1]) * _BYTES_IN[match[2]])


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of 0 or more.")
    return int(text)


def percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    raise ArgumentTypeError(f"{text!r} is not a percentage. Give a number of 0 or more, such as 20.")


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def more_than_zero(text: str) -> float:
        if not (value := parse(text)):
            raise ArgumentTypeError("The value must be more than 0.")
        return value

    return more_than_zero


def _window(parse: Callable[[str], float], text: str) -> Window:
    start_text, colon, stop_text = text.partition(":")
    start = parse(start_text or "0")
    stop = parse(stop_text) if stop_text else math.inf
    if not colon or start >= stop:
        raise ArgumentTypeError(f"{text!r} is not a range. Give A:B with A less than B, or A: for no end.")
    return start, stop


step_window = partial(_window, count)
time_window = partial(_window, duration)
