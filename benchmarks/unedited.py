"""Unedited jobs: `--fast` against stock torch.profiler, and the flight recorder against no profiler."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

from harness import Results, events_per_call, in_new_process, run_child, training_step

KEPT_STEPS = 5
STEPS_PER_TURN = 14  # so that each turn includes one restart of the recording


def stop_to_table(who, ops):
    import torch

    import opscope_compat

    warnings.simplefilter("ignore")
    step = training_step()
    steps = round(int(ops) / events_per_call(step))
    if who == "fast":
        opscope_compat.install(fast=True)

    def run(count):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as prof:
            for _ in range(count):
                step()
            stopped = time.perf_counter()
        assert "aten::addmm" in prof.key_averages().table(sort_by="self_cpu_time_total")
        return time.perf_counter() - stopped

    run(2)
    return run(steps)


def train(steps):
    """As a job of its own, which knows nothing of a profiler."""
    step = training_step()
    for _ in range(int(steps)):
        step()
    sys.exit()  # by the exit handlers, which save


def peak_megabytes(steps):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--keep-last", str(KEPT_STEPS), "-o", f"{folder}/last.opscope"]
        command = [sys.executable, "-m", "opscope", "run", *options, __file__, "--child", "train", str(steps)]
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0 and os.path.exists(options[-1])
        return usage.ru_maxrss / 1024


def slowdown():
    """Turns alternate in one process: plain, with torch calling an empty callback, and as `--keep-last` records."""
    import opscope
    from recording_cost import compile_helpers, transformer_step

    step = transformer_step()
    helpers = compile_helpers()

    def turn(end_step=lambda: None):
        began = time.perf_counter()
        for _ in range(STEPS_PER_TURN):
            step()
            end_step()
        return time.perf_counter() - began

    ratios = {"floor": [], "opscope": []}
    for _ in range(25):
        helpers.add_empty_callback()
        floor = turn()
        helpers.remove_empty_callback()
        plain = turn()
        with opscope.profile(activities=["cpu"], keep_last=KEPT_STEPS, all_threads=True) as prof:
            ratios["opscope"].append(turn(prof.step) / plain)
        ratios["floor"].append(floor / plain)
    return {who: (statistics.median(values) - 1) * 100 for who, values in ratios.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=2_000)
    arguments, results = parser.parse_args(), Results()
    stock, fast = (
        statistics.median(in_new_process(__file__, "stop_to_table", who, arguments.ops) for _ in range(3))
        for who in ("stock", "fast")
    )
    results.ratio(f"--fast, {arguments.ops:,} ops: stop to table", stock, fast, "s", 300)
    added = peak_megabytes(10 * arguments.steps) - peak_megabytes(arguments.steps)
    results.limit(f"--keep-last: peak memory added by ten times {arguments.steps:,} steps", added, "MB", 20)
    slower = in_new_process(__file__, "slowdown")
    name = "keep_last: slowdown of a transformer's step, beside an empty callback"
    results.limit(name, slower["opscope"], "%", 2, peer=slower["floor"])
    results.finish()


if __name__ == "__main__":
    run_child(stop_to_table, train, slowdown)
    main()
