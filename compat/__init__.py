"""A short name for `opscope_compat` and the migrator. The other packages of opscope never import it."""

import os
import sys


def _python_is_starting_the_migrator() -> bool:
    if sys.argv[:1] != ["-m"] or len(sys.orig_argv) < len(sys.argv):  # "-m" until Python has found the module
        return False
    word = sys.orig_argv[-len(sys.argv)]
    module = word.partition("m")[2] if word.startswith("-") else word  # as in -Bmcompat.migrate
    return module == "compat.migrate"


def _hide_the_project() -> None:
    """Take the user's project off `sys.path`, where its json.py, for example, would hide the standard module."""
    search_path = list(sys.path)
    sys.path[:] = [os.path.dirname(os.path.dirname(__file__))]  # the folder that holds our `codemods`
    from codemods.cli.import_path import without_the_project

    sys.path[:] = without_the_project(search_path)


if _python_is_starting_the_migrator():
    _hide_the_project()

import pkgutil  # noqa: E402

from opscope_compat import ProfilerDeprecationWarning, get_include, install, uninstall  # noqa: E402

# Without this, installing opscope would hide a project's own compat/ folder that has no __init__.py.
__path__ = pkgutil.extend_path(__path__, __name__)
__all__ = ["ProfilerDeprecationWarning", "get_include", "install", "uninstall"]
