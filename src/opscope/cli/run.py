"""Profile a script without editing it, say where its time goes, and save the profile."""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from opscope.cli import targets
from opscope.cli.values import count, duration, positive, step_window, time_window
from opscope.errors import ProfilerError
from opscope.job import profile_files
from opscope.job.settings import VARIABLE, Settings, python_path_with_hook

_RECORDING_OPTIONS = {
    "record_shapes": ("--shapes", "Record the shapes of each op's inputs."),
    "profile_memory": ("--memory", "Record when memory is allocated and freed."),
    "with_stack": ("--stack", "Record Python calls and modules."),
    "with_flops": ("--flops", "Estimate the FLOPs of each op that has a formula."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="Save to this file or folder. The default is SCRIPT.opscope.")
    for option, (flag, text) in _RECORDING_OPTIONS.items():
        add(flag, f"--{option.replace('_', '-')}", dest=option, action="store_true", help=text)
    add("--all", action="store_true", help="Turn on --shapes, --memory, --stack and --flops.")
    add(
        "--lines",
        action=argparse.BooleanOptionalAction,
        help="Record your line for each op and for the time between ops. It is on, except with --keep-last.",
    )
    add("--all-threads", action="store_true", help="Record every thread. This is the default.")
    add("--children", action="store_true", help="Also record child processes. PATH is then a folder.")
    add("--internals", action="store_true", help="Also record what happens inside imports and compilations.")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--steps", type=step_window, metavar="A:B", help="Record steps A to B-1. The first step is 0.")
    part("--seconds", type=time_window, metavar="A:B", help="Record from second A to second B.")
    part("--keep-last", type=positive(count), metavar="N", help="Keep only the last N complete steps.")
    add("--step-on", metavar="NAME", help="End a step at this record_function, not at optimizer.step().")
    add(
        "--save-every", type=positive(duration), metavar="TIME", help="Also save at this interval, as in 10m."
    )
    add(
        "--stall",
        type=duration,
        metavar="TIME",
        help="Save where each thread is when no step has ended for this long. By default, the steps set the time.",
    )
    add("--limit", type=int, default=10, metavar="N", help="Print N ops. The default is 10.")
    add("-m", dest="is_module", action="store_true", help="Run SCRIPT as a module, as python -m does.")
    add("script", metavar="SCRIPT", help="Run this program.")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="Pass these arguments to the program.")


def _check_program(script: str, is_module: bool) -> None:
    if is_module:
        sys.path.insert(0, os.getcwd())
        # Finding a submodule would run the code of its packages, so look only for the top package.
        if not importlib.util.find_spec(script.partition(".")[0]):
            raise FileNotFoundError(f"There is no module named {script}.")
    elif not os.path.exists(script):
        raise FileNotFoundError(f"The script {script} does not exist.")
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise ProfilerError("opscope cannot record under Python's -E, -I or -S. Remove that option.")


def _programs_folder(script: str, is_module: bool) -> str:
    if is_module:
        return os.getcwd()
    return os.path.abspath(script) if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))


def run(arguments: argparse.Namespace) -> int:
    """Start the program in a new interpreter, so that its threads, its exit and `__main__` work as usual."""
    _check_program(arguments.script, arguments.is_module)
    has_rank = "TORCHELASTIC_RUN_ID" in os.environ or os.environ.get("WORLD_SIZE", "1") != "1"
    program = arguments.script if arguments.is_module else Path(arguments.script).stem
    output, is_folder = targets.profile_output(
        arguments.output or f"{program}.opscope", has_rank or arguments.children
    )
    profile_files.keep_earlier(output, is_folder)
    options = {option: getattr(arguments, option) or arguments.all for option in _RECORDING_OPTIONS}
    options["with_lines"] = not arguments.keep_last if arguments.lines is None else arguments.lines
    passed_on = (
        "limit",
        "steps",
        "seconds",
        "step_on",
        "keep_last",
        "save_every",
        "stall",
        "children",
        "internals",
    )
    settings = Settings(
        output=str(output),
        is_folder=is_folder,
        programs_folder=_programs_folder(arguments.script, arguments.is_module),
        options=options,
        started=time.time(),
        root_has_rank=has_rank,
        **{name: getattr(arguments, name) for name in passed_on},
    )
    environment = os.environ | {VARIABLE: settings.to_text(), "PYTHONPATH": python_path_with_hook()}
    command = [sys.executable, *subprocess._args_from_interpreter_flags()]  # type: ignore[attr-defined]  # noqa: SLF001
    if getattr(sys.stdout, "write_through", False):
        command.append("-u")
    command += ["-m" if arguments.is_module else "--", arguments.script, *arguments.arguments]
    if os.name == "posix" and arguments.owns_process:
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
