"""The memory analysis against torch's timeline, and the guard profiler's accuracy and speed."""

import statistics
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


def guard_report(compiled):
    def percent_off(nodes, whole_us):
        return abs(100 * sum(node.time_us for node in nodes) / whole_us - 100)

    started = time.perf_counter()
    (entry,) = opscope.profile_guards(compiled, torch.ones(4)).entries
    seconds, model = time.perf_counter() - started, entry.sources[0]
    return (
        seconds,
        percent_off(entry.sources, entry.timing.median_us),
        percent_off(model.children, model.time_us),
    )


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
    seconds, top_level, layers = zip(*(guard_report(compiled) for _ in range(11)), strict=True)
    results.limit("guard report for 100 layers, slowest of 11", max(seconds), "s", 5)
    results.limit("top-level subtrees off the whole, worst of 11", max(top_level), "%", 15)
    results.limit("the 100 layers off their model, median of 11", statistics.median(layers), "%")
    results.finish()


if __name__ == "__main__":
    main()
