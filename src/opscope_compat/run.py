"""`python -m compat.run` and `opscope-compat`: run unedited code under the shim.

The script runs in a new interpreter, so `sys.argv`, `sys.path`, `__main__`, tracebacks and the exit
status are Python's own. A `sitecustomize` on PYTHONPATH installs the shim there and in all children.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from opscope_compat import usage

FAST_VARIABLE = "OPSCOPE_FAST"


def shim_children(fast: bool = False) -> None:
    if fast:
        os.environ[FAST_VARIABLE] = "1"
    bootstrap = str(Path(__file__).parent / "bootstrap")
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder != bootstrap]
    os.environ["PYTHONPATH"] = os.pathsep.join([bootstrap, *(folders if any(folders) else [])])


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
