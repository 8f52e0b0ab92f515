"""The old autograd profiler API on today's torch. Importing this does not import torch.

The names load lazily. `python -m opscope_compat.migrate` runs this file while the user's project is first
on `sys.path`, where its json.py could hide the standard module.
"""

import os

TYPE_CHECKING = False  # the project could hide `typing` too
if TYPE_CHECKING:
    from opscope_compat.installer import install, uninstall
    from opscope_compat.warnings import ProfilerDeprecationWarning

__all__ = ["ProfilerDeprecationWarning", "get_include", "install", "uninstall"]
_HOMES = {"ProfilerDeprecationWarning": "warnings", "install": "installer", "uninstall": "installer"}


def get_include() -> str:
    """Return the folder of the forwarding C++ headers. It must come before torch's on the include path."""
    # `import compat` could find the project's own module of that name, so this uses paths.
    parent = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    roots = (parent, os.path.dirname(parent))  # in an installed package, and in a checkout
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
