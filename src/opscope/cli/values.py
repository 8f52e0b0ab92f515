"""The values of options that several subcommands have."""

import argparse
import math
import re
from collections.abc import Callable

from opscope.job.settings import Window

_SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def duration(text: str) -> float:
    if not (match := re.fullmatch(rf"{_NUMBER}(us|ms|[smh])?", text)):
        raise argparse.ArgumentTypeError(
            f"expected seconds, or a time such as 20ms, 90s, 5m or 1h, not {text!r}"
        )
    return float(match[1]) * _SECONDS_IN[match[2] or "s"]


def size(text: str) -> int:
    if not (match := re.fullmatch(rf"{_NUMBER}([KMGT]?)(I?B)?", text.upper())):
        raise argparse.ArgumentTypeError(f"expected bytes, or a size such as 500M or 64G, not {text!r}")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2] or " ")))


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def more_than_zero(text: str) -> float:
        if not (value := parse(text)):
            raise argparse.ArgumentTypeError("it must be more than 0")
        return value

    return more_than_zero


def window_of(parse: Callable[[str], float]) -> Callable[[str], Window]:
    def window(text: str) -> Window:
        first, colon, after = text.partition(":")
        bounds = parse(first or "0"), parse(after) if after else math.inf
        if not colon or bounds[0] >= bounds[1]:
            raise argparse.ArgumentTypeError(f"expected A:B with A less than B, or A:, not {text!r}")
        return bounds

    return window
