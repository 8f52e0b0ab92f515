"""The `opscope-migrate` script. It is a separate package because a project may have its own `codemods` or `compat`."""

import os
import sys


def main() -> int:
    """Run the migrator, and return its exit status."""
    beside = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    search_path = list(sys.path)
    sys.path[:] = [beside, os.path.dirname(beside)]  # where `codemods` is in an install and in a checkout
    try:
        from codemods import cli
    finally:
        sys.path[:] = search_path
    return cli.main()
