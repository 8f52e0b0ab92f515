"""Edits PYTHONPATH so that each new Python process runs a hook before its program starts.

A hook is a package named `opscope_hook` with a `main()`. Its folder is an entry of PYTHONPATH, behind the folder of
our `sitecustomize`, which runs the hooks in order. A child process therefore needs no other variable. A hook is a
folder because some launchers drop every other kind of entry.
"""

import os
from collections.abc import Iterable

HOOK_NAME = "opscope_hook"
_SITE_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def _entries(python_path: str) -> list[str]:
    return python_path.split(os.pathsep) if python_path else []


def hooks_in(python_path: str) -> list[str]:
    return [entry for entry in _entries(python_path) if os.path.basename(entry) == HOOK_NAME]


def with_hooks(python_path: str, hooks: Iterable[str]) -> str:
    """Return a PYTHONPATH with the same folders, and with exactly these hooks."""
    ours = {_SITE_FOLDER, *hooks_in(python_path)}
    folders = [entry for entry in _entries(python_path) if entry not in ours]
    distinct_hooks = list(dict.fromkeys(hooks))
    if distinct_hooks:
        folders = [_SITE_FOLDER, *distinct_hooks, *folders]
    return os.pathsep.join(folders)
