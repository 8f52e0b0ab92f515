"""The old autograd profiler API on today's torch. Importing this does not import torch."""

from pathlib import Path

from opscope_compat.installer import install, uninstall
from opscope_compat.warnings import ProfilerDeprecationWarning

__all__ = ["ProfilerDeprecationWarning", "get_include", "install", "uninstall"]


def get_include() -> str:
    """The folder of forwarding C++ headers, which must come before torch's on the include path."""
    # Not by `import compat`, which a project's own module of that name would answer.
    here = Path(__file__).resolve()
    folders = (root / "compat" / "include" for root in here.parents[1:3])  # installed, or a checkout
    return str(next(folder for folder in folders if folder.is_dir()))
