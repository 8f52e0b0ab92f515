"""The front door to `opscope_compat` and the migrator. Nothing imports this at run time."""

import pkgutil

from opscope_compat import ProfilerDeprecationWarning, get_include, install, uninstall

# Without this, installing opscope would hide a project's own compat/ folder that has no __init__.py.
__path__ = pkgutil.extend_path(__path__, __name__)
__all__ = ["ProfilerDeprecationWarning", "get_include", "install", "uninstall"]
