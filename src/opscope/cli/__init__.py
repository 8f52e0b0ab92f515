"""The `opscope` command. A subcommand is a module with `run`, and with `add_arguments` if it takes any."""

import argparse
import io
import sys
import traceback
from collections.abc import Sequence

from opscope import __version__
from opscope.cli import attach, build, check, diff, explain, report, run
from opscope.cli.output import error_text
from opscope.errors import FormatError, ProfilerError
from opscope.formats.table import one_line


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Without `argv`, `opscope run` replaces this process."""
    parser = argparse.ArgumentParser("opscope", description="Profile PyTorch programs and read the results.")
    parser.add_argument("--version", action="version", version=__version__, help="Print the version.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (run, attach, report, explain, diff, check, build):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run, owns_process=argv is None)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:  # An output file is a pipe, and its reader stopped early.
        return 0
    except (ProfilerError, FormatError, OSError, ModuleNotFoundError) as error:
        print(f"opscope: error: {one_line(error_text(error))}", file=sys.stderr)
        return 2
    except Exception:
        if argv is not None:
            raise
        traceback.print_exc()  # Python would exit with 1, which means a regression.
        return 2
