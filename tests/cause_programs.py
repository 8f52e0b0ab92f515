"""Runs programs in the form of `Cause.example`, each in a fork of this process, so that torch is imported only once.

As a script, it prints the findings for the slow and the fixed form of each cause's example, as JSON.
The profiles of the slow forms stay in the current folder, in a folder for each cause.
"""

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

if "cuda" in sys.argv:
    from simulated_gpu import gpu  # It must come before torch.

import torch
import torch._dynamo  # Otherwise the first optimizer of each fork would import it.
from torch import nn

import opscope
from opscope.analysis.causes import CAUSES
from opscope.analysis.explain.explainer import Explainer

FILE_NAME = "example.py"
FORK = multiprocessing.get_context("fork")


def marked_line(program):
    """Return how a finding's place must begin, or nothing if the program marks no line."""
    lines = textwrap.dedent(program).splitlines()
    return next((f"{FILE_NAME}({at}): " for at, line in enumerate(lines, 1) if line.endswith("# cause")), "")


def launch(microseconds):
    gpu.launch("kernel", microseconds * 1000)


def compute_on_host(microseconds):
    end = time.perf_counter() + microseconds / 1e6
    while time.perf_counter() < end:
        pass


def _run(is_slow, is_profiled, rank, folder):
    torch.set_num_threads(1)
    if rank is not None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    os.chdir(folder)
    sys.path.insert(0, os.getcwd())
    names = {"torch": torch, "nn": nn, "time": time, "launch": launch, "compute_on_host": compute_on_host}
    names |= {"SLOW": is_slow, "__name__": "example"}
    exec(compile(Path(FILE_NAME).read_text(), os.path.abspath(FILE_NAME), "exec"), names)
    on_device = "cuda" in sys.argv
    with ExitStack() as stack:
        if on_device:
            stack.enter_context(gpu.running_ops())
            stack.enter_context(gpu.with_a_drivers_delay())
        if is_profiled or on_device:  # The simulated GPU takes time only while it is traced.
            prof = stack.enter_context(opscope.profile(with_lines=is_profiled, all_threads=True))
        start = time.perf_counter()
        names["run"]()
        taken = time.perf_counter() - start
    Path(f"{rank or 0}.seconds").write_text(str(taken))
    if is_profiled:
        prof.save(f"{rank or 0}.opscope")


def _in_forks(program, needs, is_slow, is_profiled, folder):
    Path(folder, FILE_NAME).write_text(textwrap.dedent(program))
    ranks = (0, 1) if needs == "ranks" else (None,)
    forks = [FORK.Process(target=_run, args=(is_slow, is_profiled, rank, folder)) for rank in ranks]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
        assert fork.exitcode == 0, program


def explained(program, needs, is_slow, keep_in=None):
    explainer = Explainer()
    with tempfile.TemporaryDirectory() as folder:
        _in_forks(program, needs, is_slow, True, folder)
        for path in sorted(Path(folder).glob("*.opscope")):
            explainer.add(opscope.load(path).trace)
        if keep_in:
            shutil.copytree(folder, keep_in)
    return opscope.Explanation(explainer)


def seconds(program, needs, is_slow):
    """Return the time of `run()`, with no profiler."""
    with tempfile.TemporaryDirectory() as folder:
        _in_forks(program, needs, is_slow, False, folder)
        return float(Path(folder, "0.seconds").read_text())


def can_run(needs):
    return (needs == "cuda") == ("cuda" in sys.argv)


def main():
    findings = {
        cause.name: [
            list(map(asdict, explained(cause.example, cause.example_needs, slow, slow and cause.name)))
            for slow in (True, False)
        ]
        for cause in CAUSES
        if can_run(cause.example_needs)
    }
    print(json.dumps(findings))


if __name__ == "__main__":
    main()
