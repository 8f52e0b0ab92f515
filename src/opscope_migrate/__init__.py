"""The `opscope-migrate` script. It starts here because a project may have its own `codemods` or `compat`."""

import os
import sys


def main() -> int:
    beside = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    search_path = list(sys.path)
    sys.path[:] = [beside, os.path.dirname(beside)]  # installed, or a checkout
    try:
        from codemods import cli
    finally:
        sys.path[:] = search_path
    return cli.main()
