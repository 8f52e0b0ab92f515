"""Stops Python from importing the project's modules in place of ours. Import only `os` here: it is already loaded."""

import os

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
_OURS = (_HOME, os.path.join(_HOME, "src"))  # a checkout has both


def _is_within(inner: str, outer: str) -> bool:
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))


def without_the_project(search_path: list[str]) -> list[str]:
    """Return the search path without the working directory.

    A PYTHONPATH folder below or above it goes last: it may be the project's `src`, but it may hold our dependencies.
    """
    here = os.path.realpath(os.getcwd())
    added = {os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    first = []
    last = []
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
