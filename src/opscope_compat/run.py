"""`python -m compat.run` and `opscope-compat`: run unedited code under the shim.

The script runs in a new interpreter, so `sys.argv`, `sys.path`, `__main__`, tracebacks and the exit
status are Python's own. A start-up hook on PYTHONPATH installs the shim there and in all children.
"""

import argparse
import os
import subprocess
import sys

from opscope.startup.python_path import hooks_in, with_hooks
from opscope_compat import startup_hook, usage


def shim_children(fast: bool = False) -> None:
    """Have every Python process that starts from now on install the shim, before any other hook runs."""
    if fast:
        os.environ[startup_hook.FAST_VARIABLE] = "1"
    python_path = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = with_hooks(python_path, [startup_hook.__file__, *hooks_in(python_path)])


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our own options, and the program with its arguments, which are passed on untouched."""
    at = 0
    while (
        at < len(arguments) and arguments[at].startswith("-") and arguments[at][:2] not in ("-m", "-c", "-")
    ):
        at += 2 if arguments[at] == "--record" else 1
        if arguments[at - 1 : at] == ["--"]:
            return arguments[: at - 1], arguments[at:]
    return arguments[:at], arguments[at:]


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="opscope-compat",
        usage="%(prog)s [--fast] [--record FILE] (SCRIPT | -m MODULE) [ARG ...]",
        description="Run a Python program with the old torch.autograd.profiler API restored.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--record", metavar="FILE", help="append each old use that runs to FILE, for compat.migrate"
    )
    parser.add_argument(
        "--fast", action="store_true", help="record torch.profiler.profile on opscope's core too"
    )
    own, program = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if not program or program == ["-m"]:
        parser.error("give a script, or -m and a module")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error(
            "Python's -E, -I and -S would keep the shim out; call opscope_compat.install() in the program"
        )
    if options.record:
        try:
            usage.begin_record(options.record)
        except OSError as error:
            parser.error(f"cannot write the record: {error}")
    shim_children(options.fast)
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
    unbuffered = ["-u"] if getattr(sys.stdout, "write_through", False) else []
    command = [sys.executable, *flags, *unbuffered, *program]
    if os.name != "posix":
        return subprocess.call(command)
    os.execv(sys.executable, command)


if __name__ == "__main__":
    raise SystemExit(main())
