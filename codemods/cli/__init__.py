"""The migrator's command line: the only part that touches files or prints."""

import sys

from codemods.cli.import_path import without_the_project

TYPE_CHECKING = False  # even `typing` may be the project's, until `main` has hidden it
if TYPE_CHECKING:
    from collections.abc import Sequence

__all__ = ["main"]


def main(argv: "Sequence[str] | None" = None) -> int:
    search_path = list(sys.path)
    sys.path[:] = without_the_project(search_path)
    try:
        from codemods.cli import command

        return command.main(argv)
    finally:
        sys.path[:] = search_path
