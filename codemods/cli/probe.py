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


if __name__ == "sitecustomize":
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
    _mark(PYTHON_RAN)
    if "opscope_compat" in sys.modules:  # the shim's own sitecustomize comes first, and calls this one
        _mark(SHIM_LOADED)
    sys.meta_path.insert(0, _NoticePatches())

    _this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize") is None:
        sys.modules["sitecustomize"] = _this
    else:
        importlib.import_module("sitecustomize")  # the one that this file hides
