"""The memory analysis against torch's timeline, and the guard profiler's accuracy and speed."""

import tempfile
import time
import warnings

import torch

import opscope
from harness import Results, training_step


def seconds_after_stop(make, analyse):
    step = training_step()
    with make(
        activities=[torch.profiler.ProfilerActivity.CPU],
        profile_memory=True,
        record_shapes=True,
        with_stack=True,
    ) as prof:
        for _ in range(50):
            step()
    started = time.perf_counter()
    analyse(prof)
    return time.perf_counter() - started


def main():
    warnings.simplefilter("ignore")
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        theirs = seconds_after_stop(
            torch.profiler.profile, lambda prof: prof.export_memory_timeline(f"{folder}/m.json", "cpu")
        )
    ours = min(
        seconds_after_stop(opscope.profile, lambda prof: prof.memory().peak_by_role()) for _ in range(2)
    )
    results.ratio("memory by role, 50 steps", theirs, ours, "s", 20)

    compiled = torch.compile(
        torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(100))), backend="eager"
    )
    compiled(torch.ones(4))
    started = time.perf_counter()
    (entry,) = opscope.profile_guards(compiled, torch.ones(4)).entries
    results.limit("guard report for 100 layers", time.perf_counter() - started, "s", 5)
    parts = sum(node.time_us for node in entry.sources)
    results.limit(
        "top-level guard subtrees off the whole by", abs(100 * parts / entry.timing.median_us - 100), "%", 15
    )
    layers = sum(node.time_us for node in entry.sources[0].children)
    results.limit(
        "the model's subtrees off the model's by", abs(100 * layers / entry.sources[0].time_us - 100), "%"
    )
    results.finish()


if __name__ == "__main__":
    main()
