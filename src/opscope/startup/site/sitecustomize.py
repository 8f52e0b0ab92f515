"""Runs the start-up hooks that are on PYTHONPATH, and removes them and this folder from `sys.path`.

A child process may be any Python 3, with or without opscope, so this file imports nothing of opscope.
"""

import contextlib
import importlib.util
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_hooks = [entry for entry in sys.path if os.path.basename(entry) == "startup_hook.py"]
sys.path[:] = [entry for entry in sys.path if entry not in _hooks and os.path.abspath(entry) != _here]


def _run_hidden_sitecustomize() -> None:
    """Import the sitecustomize that Python would have found without this one."""
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = this
    else:
        importlib.import_module("sitecustomize")


def _run_hook(path: str) -> None:
    spec = importlib.util.spec_from_file_location("startup_hook", path)
    assert spec is not None and spec.loader is not None
    hook = importlib.util.module_from_spec(spec)
    # This Python may lack opscope, and a daemon may outlive a hook in a temporary folder.
    with contextlib.suppress(ImportError, FileNotFoundError):
        spec.loader.exec_module(hook)
        hook.main()


try:
    _run_hidden_sitecustomize()
finally:
    for _path in _hooks:
        _run_hook(_path)
