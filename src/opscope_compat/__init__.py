"""The old autograd profiler API on today's torch. Importing this does not import torch.

Names load lazily: `python -m opscope_compat.migrate` runs this while a project's own json.py can still answer imports.
"""

import os

TYPE_CHECKING = False  # even `typing` may be the project's
if TYPE_CHECKING:
    from opscope_compat.installer import install, uninstall
    from opscope_compat.warnings import ProfilerDeprecationWarning

__all__ = ["ProfilerDeprecationWarning", "get_include", "install", "uninstall"]
_HOMES = {"ProfilerDeprecationWarning": "warnings", "install": "installer", "uninstall": "installer"}


def get_include() -> str:
    """The folder of forwarding C++ headers, which must come before torch's on the include path."""
    # Not by `import compat`, which a project's own module of that name would answer.
    beside = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    roots = (beside, os.path.dirname(beside))  # installed, or a checkout
    return next(filter(os.path.isdir, (os.path.join(root, "compat", "include") for root in roots)))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import importlib

        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
