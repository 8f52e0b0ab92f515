"""Imports torch once, then runs each program from standard input in a fork. Torch 1.12.1 runs this too."""

import contextlib
import gc
import io
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import torch

SECONDS_PER_PROGRAM = 60


def warm_up(preloaded):
    """A profiler's first use imports or compiles for seconds, which every fork would repeat."""
    makers = [torch.autograd.profiler.profile, torch.profiler.profile]
    if preloaded != "torch":
        import opscope
        import opscope_compat.autograd.profiler

        makers += [opscope.profile, opscope_compat.autograd.profiler.profile]
    for make in makers:
        with make() as profiler, torch.profiler.record_function("warm"):
            torch.ones(64, 64).mm(torch.ones(64, 64))
        profiler.key_averages().table()


def run_here(folder):
    os.chdir(folder)
    sys.path.insert(0, folder)
    printed, error, details = io.StringIO(), None, ""
    try:
        with contextlib.redirect_stdout(printed):
            runpy.run_path("main.py", run_name="__main__")
    except BaseException as raised:
        error, details = f"{type(raised).__name__}: {raised}", traceback.format_exc()
    return {"printed": printed.getvalue(), "error": error, "traceback": details}


def run_in_fork(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        reading, writing = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                signal.alarm(SECONDS_PER_PROGRAM)
                with open(writing, "w") as pipe:
                    json.dump(run_here(folder), pipe)
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading) as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return answer or json.dumps({"printed": "", "error": f"died with status {status}", "traceback": ""})


def serve(preloaded):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # torch's C++ may print
    sys.path.insert(0, str(Path(__file__).with_name("installed")))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # a thread pool does not survive a fork
    if preloaded == "shim":
        import opscope_compat

        opscope_compat.install()
    warm_up(preloaded)
    sys.dont_write_bytecode = True
    gc.freeze()  # or a collection in a fork would copy the whole heap
    for line in sys.stdin:
        print(run_in_fork(json.loads(line)), file=answers, flush=True)
    os._exit(0)  # tearing torch down takes a second


if __name__ == "__main__":
    serve(sys.argv[1])
