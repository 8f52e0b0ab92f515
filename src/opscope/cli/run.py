"""Profile an unedited script, print its table and save the profile."""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

from opscope.cli import targets
from opscope.cli.values import count, duration, positive, window_of
from opscope.errors import ProfilerError
from opscope.job.settings import VARIABLE, Settings, python_path_with_hook

_FLAGS = {"shapes": "record_shapes", "memory": "profile_memory", "stack": "with_stack", "flops": "with_flops"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        metavar="PATH",
        help="a file, or for several processes a folder (default: SCRIPT.opscope)",
    )
    for flag, option in _FLAGS.items():
        add(
            f"--{flag}",
            f"--{option.replace('_', '-')}",
            dest=option,
            action="store_true",
            help=f"{option}=True",
        )
    add("--all", action="store_true", help="all four, which the module and memory reports need")
    add("--all-threads", action="store_true", help="record every thread")
    add("--children", action="store_true", help="also write a file for each child process, all in one folder")
    add("--internals", action="store_true", help="also record what happens inside imports and compilations")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--steps", type=window_of(count), metavar="A:B", help="record steps A to B-1, counted from 0")
    part(
        "--seconds",
        type=window_of(duration),
        metavar="A:B",
        help="record every thread for that time after the start",
    )
    part(
        "--keep-last",
        type=positive(count),
        metavar="N",
        help="keep the last N whole steps, in constant memory",
    )
    add(
        "--step-on",
        metavar="NAME",
        help="a step ends with this record_function, not with an optimizer's step",
    )
    add(
        "--save-every",
        type=positive(duration),
        metavar="SECONDS",
        help="also save so often, in case of SIGKILL",
    )
    add("--limit", type=int, default=20, metavar="N", help="rows to print (default: 20)")
    add("-m", dest="is_module", action="store_true", help="run SCRIPT as a module")
    add("script", metavar="SCRIPT")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG")


def _check_program(script: str, is_module: bool) -> None:
    """Finding a submodule would run its packages' code, so only the top one is looked for."""
    if is_module:
        sys.path.insert(0, os.getcwd())
    if not (importlib.util.find_spec(script.partition(".")[0]) if is_module else os.path.exists(script)):
        raise FileNotFoundError(f"there is no {'module' if is_module else 'script'} {script}")
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise ProfilerError("Python's -E, -I and -S would keep opscope out of the program")


def _settled_output(arguments: argparse.Namespace, is_ranked: bool) -> tuple[Path, bool]:
    """Before the program runs: it may change directory, and its profile must not be lost to a bad path."""
    name = (
        arguments.output
        or f"{arguments.script if arguments.is_module else Path(arguments.script).stem}.opscope"
    )
    output = Path(os.path.abspath(name))
    is_folder = is_ranked or arguments.children or name.endswith(os.sep) or output.is_dir()
    if is_folder and output.is_file():
        raise ProfilerError(
            f"this run writes a folder, and {output} is a file: remove it, or choose another with -o"
        )
    targets.check_profile(output)
    folder = output if is_folder else output.parent
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK) and not output.is_char_device():
        raise PermissionError(f"cannot write in {folder}")
    if arguments.children and not is_ranked:  # they are named by process, so this run would not replace them
        for earlier in folder.glob("child-[0-9]*.opscope"):
            earlier.unlink()
    return output, is_folder


def run(arguments: argparse.Namespace) -> int:
    """The program gets an interpreter of its own, so its threads, exit and `__main__` are Python's own."""
    _check_program(arguments.script, arguments.is_module)
    is_ranked = "TORCHELASTIC_RUN_ID" in os.environ or os.environ.get("WORLD_SIZE", "1") != "1"
    output, is_folder = _settled_output(arguments, is_ranked)
    options = {option: getattr(arguments, option) or arguments.all for option in _FLAGS.values()}
    passed_on = ("limit", "steps", "seconds", "step_on", "keep_last", "save_every", "children", "internals")
    settings = Settings(
        output=str(output),
        is_folder=is_folder,
        options=options | {"all_threads": arguments.all_threads},
        started=time.time(),
        root_has_rank=is_ranked,
        **{name: getattr(arguments, name) for name in passed_on},
    )
    environment = os.environ | {VARIABLE: settings.to_text(), "PYTHONPATH": python_path_with_hook()}
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
    flags += ["-u"] if getattr(sys.stdout, "write_through", False) else []
    command = [
        sys.executable,
        *flags,
        "-m" if arguments.is_module else "--",
        arguments.script,
        *arguments.arguments,
    ]
    if os.name == "posix" and getattr(arguments, "owns_process", False):
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
