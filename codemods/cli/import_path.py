"""Keeps the project's own modules from standing in for ours. It imports only what Python has already loaded."""

import os

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
_OURS = (_HOME, os.path.join(_HOME, "src"))  # a checkout has both


def _is_within(inner: str, outer: str) -> bool:
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))


def without_the_project(search_path: list[str]) -> list[str]:
    """Drop the working directory.

    A PYTHONPATH folder below or above it may be the project's `src`, or may hold our dependencies, so it goes last.
    """
    here = os.path.realpath(os.getcwd())
    added = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    first, last = [], []
    for entry in search_path:
        folder = os.path.realpath(entry)
        if folder in _OURS:
            first.append(entry)
        elif folder == here:
            continue
        elif folder in added and (_is_within(folder, here) or _is_within(here, folder)):
            last.append(entry)
        else:
            first.append(entry)
    return first + last
