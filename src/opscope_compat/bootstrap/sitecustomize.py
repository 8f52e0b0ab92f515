"""Installs the shim in every Python that has this folder on PYTHONPATH, then gets out of the way."""

import contextlib
import importlib.util
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]

# A child may be some other Python, without opscope.
with contextlib.suppress(ImportError):
    import opscope_compat
    import opscope_compat.warnings

    opscope_compat.install(fast=os.environ.get("OPSCOPE_FAST") == "1")
    opscope_compat.warnings.show_by_default()

_this = sys.modules.pop("sitecustomize")
if importlib.util.find_spec("sitecustomize") is None:
    sys.modules["sitecustomize"] = _this
else:
    importlib.import_module("sitecustomize")  # the one that this file hides
