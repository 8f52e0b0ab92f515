"""Copied to a `sitecustomize` for --verify's command, to leave a mark of what each of its Pythons did.

It may run in any Python 3, with or without opscope.
"""

import contextlib
import importlib.util
import os
import sys

PYTHON_RAN = "python-ran"
SHIM_LOADED = "shim-loaded"
TORCH_PATCHED = "torch-patched"

_here = os.path.dirname(os.path.abspath(__file__))


def _mark(name: str) -> None:
    with contextlib.suppress(OSError):  # a daemon may outlive the folder
        open(os.path.join(_here, name), "a").close()


class _NoticePatches:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "opscope_compat.patches":
            _mark(TORCH_PATCHED)


def _spare_strict_commands() -> None:
    """Where warnings are errors, the command must not fail on those that only our being there causes."""
    package, warner = sys.modules["opscope_compat"], sys.modules["opscope_compat.warnings"]
    package.__doc__ = "PYTEST_DONT_REWRITE"  # else pytest warns that its plugin was imported too early
    warn_at = warner._warn_at

    def warn_without_raising(*arguments: object) -> None:
        with contextlib.suppress(warner.ProfilerDeprecationWarning):
            warn_at(*arguments)

    vars(warner)["_warn_at"] = warn_without_raising


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
    _mark(PYTHON_RAN)
    if "opscope_compat" in sys.modules:  # the shim's own sitecustomize comes first, and calls this one
        _mark(SHIM_LOADED)
        with contextlib.suppress(KeyError, AttributeError):  # the command may have another release of opscope
            _spare_strict_commands()
    sys.meta_path.insert(0, _NoticePatches())

    _this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = _this
    else:
        importlib.import_module("sitecustomize")  # the one that this file hides
