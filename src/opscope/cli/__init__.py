"""The `opscope` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import sys
from collections.abc import Sequence

from opscope import __version__
from opscope.cli import build, check, diff, explain, report, run
from opscope.errors import FormatError, ProfilerError
from opscope.formats.table import one_line


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="opscope", description="Profile PyTorch programs, and read the results."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (run, report, explain, diff, check, build):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    parser.set_defaults(owns_process=argv is None)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:  # of a file that is written to a pipe, whose reader has seen enough
        return 0
    except (ProfilerError, FormatError, OSError, ModuleNotFoundError) as error:
        print(f"opscope: error: {one_line(str(error))}", file=sys.stderr)
        return 2
