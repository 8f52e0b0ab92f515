"""The `opscope` command."""

import argparse
import sys
from collections.abc import Sequence

from opscope import __version__
from opscope.errors import FormatError, ProfilerError


def _build(arguments: argparse.Namespace) -> int:
    from opscope.activity_profilers import build

    print(build.build(build.cache_folder()))
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="opscope", description="Profile PyTorch programs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("build", help="compile the native observer now, and print its path").set_defaults(
        run=_build
    )
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (ProfilerError, FormatError, OSError, ModuleNotFoundError) as error:
        print(f"opscope: error: {error}", file=sys.stderr)
        return 2
