"""The migrator's command line: the only part that touches files or prints."""

from codemods.cli.command import main

__all__ = ["main"]
