"""Formats paths and counts for messages."""

import os
from pathlib import PurePath


def shown(path: PurePath) -> str:
    here = os.getcwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
