"""Runs the start-up hooks that are on PYTHONPATH, and removes them and this folder from `sys.path`.

A child process may be any Python 3, with or without opscope, so this file imports nothing of opscope.
"""

import importlib.util
import itertools
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_hooks = [entry for entry in sys.path if os.path.basename(entry) == "opscope_hook"]
sys.path[:] = [entry for entry in sys.path if entry not in _hooks and os.path.abspath(entry) != _here]


def _run_hidden_sitecustomize() -> None:
    """Import the sitecustomize that Python would have found without this one."""
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = this
    else:
        importlib.import_module("sitecustomize")


def _run_hook(path: str) -> bool:
    """Return False if this Python lacks opscope, or if the hook was in a temporary folder that is gone."""
    spec = importlib.util.spec_from_file_location("opscope_hook", os.path.join(path, "__init__.py"))
    assert spec is not None and spec.loader is not None
    hook = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(hook)
        hook.main()
    except (ImportError, FileNotFoundError):
        return False
    return True


# The hooks go first, because the hidden sitecustomize may need the shim. But that file may also be what puts
# opscope on `sys.path`, so the hooks from the first failure on wait until it has run.
_waiting = list(itertools.dropwhile(_run_hook, _hooks))
try:
    _run_hidden_sitecustomize()
finally:
    for _path in _waiting:
        _run_hook(_path)
