"""Profile an unedited script, print its table and save the profile."""

import argparse
import importlib.util
import os
import runpy
import sys
import traceback
from pathlib import Path

import opscope
from opscope.errors import is_own_file

_FLAGS = {"shapes": "record_shapes", "memory": "profile_memory", "stack": "with_stack", "flops": "with_flops"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PATH", help="a file, or under torchrun a folder (default: SCRIPT.opscope)")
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
    add("--limit", type=int, default=20, metavar="N", help="rows to print (default: 20)")
    add("-m", dest="is_module", action="store_true", help="run SCRIPT as a module")
    add("script", metavar="SCRIPT")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG")


def _execute(arguments: argparse.Namespace) -> int:
    """Run the program, and return the status that Python would have exited with."""
    try:
        if arguments.is_module:
            runpy.run_module(arguments.script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(arguments.script, run_name="__main__")
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and (
            is_own_file(frames.tb_frame.f_code.co_filename) or frames.tb_frame.f_globals is vars(runpy)
        ):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def run(arguments: argparse.Namespace) -> int:
    script = arguments.script
    sys.argv = [script, *arguments.arguments]
    sys.path[0] = os.getcwd() if arguments.is_module else os.path.dirname(os.path.realpath(script))
    if not (importlib.util.find_spec(script) if arguments.is_module else os.path.exists(script)):
        raise FileNotFoundError(f"there is no {'module' if arguments.is_module else 'script'} {script}")
    # Settled before the program runs: it may change directory, and its profile must not be lost to a bad path.
    name = arguments.output or f"{script if arguments.is_module else Path(script).stem}.opscope"
    output = Path(os.path.abspath(name))
    is_folder = (
        "TORCHELASTIC_RUN_ID" in os.environ
        or os.environ.get("WORLD_SIZE", "1") != "1"
        or name.endswith(os.sep)
    )
    (output if is_folder else output.parent).mkdir(parents=True, exist_ok=True)

    options = {option: getattr(arguments, option) or arguments.all for option in _FLAGS.values()}
    with opscope.profile(all_threads=arguments.all_threads, **options) as prof:
        status = _execute(arguments)
    saved = prof.save(output)
    if not prof.trace.info.rank:
        print(prof.report(row_limit=arguments.limit), end="")
    print(f"opscope: saved {saved}", file=sys.stderr)
    return status
