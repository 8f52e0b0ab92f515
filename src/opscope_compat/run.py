"""`python -m compat.run` and `opscope-compat`: run unedited code under the shim.

The script runs in a new interpreter, so `sys.argv`, `sys.path`, `__main__`, tracebacks and the exit
status are Python's own. A start-up hook on PYTHONPATH installs the shim there and in all children.
"""

import argparse
import os
import subprocess
import sys

from opscope.startup.python_path import hooks_in, with_hooks
from opscope_compat import opscope_hook, usage


def shim_children(fast: bool = False) -> None:
    """Make every Python process that starts from now on install the shim, before any other hook runs."""
    if fast:
        os.environ[opscope_hook.FAST_VARIABLE] = "1"
    python_path = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = with_hooks(python_path, [*opscope_hook.__path__, *hooks_in(python_path)])


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the runner's own options, and the program with its arguments."""
    index = 0
    while index < len(arguments):
        argument = arguments[index]
        if argument == "--":
            return arguments[:index], arguments[index + 1 :]
        if not argument.startswith("-") or argument[:2] in ("-m", "-c", "-"):
            break
        index += 2 if argument == "--record" else 1
    return arguments[:index], arguments[index:]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="opscope-compat",
        usage="%(prog)s [--fast] [--record FILE] (SCRIPT | -m MODULE) [ARG ...]",
        description="Run a Python program with the old torch.autograd.profiler API restored.",
        allow_abbrev=False,
    )
    record = "Append each use of the old API to FILE, for `compat.migrate --usage`."
    fast = "Also record torch.profiler.profile with opscope, which is faster."
    parser.add_argument("--record", metavar="FILE", help=record)
    parser.add_argument("--fast", action="store_true", help=fast)
    own, program = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if not program or program == ["-m"]:
        parser.error("There is no program to run. Give a script, or -m and a module.")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error(
            "The shim cannot load under Python's options -E, -I and -S. "
            "Remove the option, or call opscope_compat.install() in the program."
        )
    if options.record:
        try:
            usage.begin_record(options.record)
        except OSError as error:
            parser.error(f"Cannot write the usage record: {error}.")
    shim_children(options.fast)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
    unbuffered = ["-u"] if getattr(sys.stdout, "write_through", False) else []
    command = [sys.executable, *flags, *unbuffered, *program]
    if os.name != "posix":
        return subprocess.call(command)
    os.execv(sys.executable, command)


if __name__ == "__main__":
    raise SystemExit(main())
