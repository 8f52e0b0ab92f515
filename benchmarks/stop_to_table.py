"""From leaving the `with` block to a table or a Chrome trace, against torch.profiler.

Each figure comes from a new process, after one small profile has loaded everything.
"""

import argparse
import statistics
import tempfile
import time
import warnings

from harness import Results, events_per_call, in_new_process, run_child, training_step, watch_memory

EVERYTHING = {"record_shapes": True, "profile_memory": True, "with_stack": True}


def measure(who, options, events, goal):
    import torch

    warnings.simplefilter("ignore")
    step = training_step()
    steps = round(int(events) / events_per_call(step))
    keywords = {"everything": EVERYTHING, "lines": {"with_lines": True}}.get(options, {})
    if who == "shim":
        import opscope_compat

        opscope_compat.install()
    if who in ("shim", "old"):
        make = torch.autograd.profiler.profile
    else:
        import opscope

        make = torch.profiler.profile if who == "torch" else opscope.profile
        keywords = keywords | {"activities": [torch.profiler.ProfilerActivity.CPU]}

    def run(count):
        with tempfile.TemporaryDirectory() as folder:
            with make(**keywords) as prof:
                for _ in range(count):
                    step()
                stopped = time.perf_counter()
            if goal == "table":
                assert "aten::addmm" in prof.key_averages().table(sort_by="self_cpu_time_total")
            elif goal == "file":
                prof.save(f"{folder}/profile.opscope")
            else:
                prof.export_chrome_trace(f"{folder}/trace.json")
            return time.perf_counter() - stopped

    run(2)
    added = watch_memory()
    return {"seconds": run(steps), "bytes": added() / int(events)}


def medians(runs):
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument(
        "--only", choices=["default", "everything", "lines", "kineto", "shim", "scaling"], nargs="+"
    )
    arguments = parser.parse_args()
    results = Results()

    def wanted(part):
        return not arguments.only or part in arguments.only

    def peer(*how):
        return in_new_process(__file__, "measure", *how, OPSCOPE_PROFILER="native")

    def ours(*how, profiler="native", repeats=3):
        runs = [in_new_process(__file__, "measure", *how, OPSCOPE_PROFILER=profiler) for _ in range(repeats)]
        return medians(runs)

    def in_turns(*contenders, repeats):
        rounds = [[peer(*how) for how in contenders] for _ in range(repeats)]
        return map(medians, zip(*rounds, strict=True))

    for events in arguments.events:
        for options, sooner, smaller in (("default", 1200, 50), ("everything", 100, 20)):
            if not wanted(options) and not (options == "default" and wanted("kineto")):
                continue
            name = f"{events:,} ops, {options}"
            theirs = peer("torch", options, events, "table")
            if options == "default" and wanted("kineto"):
                mine = ours("opscope", options, events, "table", profiler="kineto", repeats=1)
                results.ratio(
                    f"{name}: stop to table, no compiler", theirs["seconds"], mine["seconds"], "s", 5
                )
            if wanted(options):
                mine = ours("opscope", options, events, "table")
                results.ratio(f"{name}: stop to table", theirs["seconds"], mine["seconds"], "s", sooner)
                results.ratio(f"{name}: peak memory per op", theirs["bytes"], mine["bytes"], "B", smaller)
                theirs, mine = in_turns(
                    ("torch", options, events, "trace"),
                    ("opscope", options, events, "trace"),
                    repeats=7 if events <= 100_000 else 1,
                )
                results.ratio(f"{name}: stop to Chrome trace", theirs["seconds"], mine["seconds"], "s", 5)
    if wanted("lines"):
        turns = [("torch", "default"), ("opscope", "default"), ("opscope", "lines")]
        theirs, plain, lined = in_turns(*((*turn, 100_000, "table") for turn in turns), repeats=5)
        results.ratio("100,000 ops, in turns: stop to table", theirs["seconds"], plain["seconds"], "s", 1200)
        results.ratio("the same with lines", theirs["seconds"], lined["seconds"], "s", 500)
    if wanted("shim"):
        theirs, mine = peer("old", "default", 100_000, "table"), ours("shim", "default", 100_000, "table")
        results.ratio(
            "100,000 ops, old code under the shim: stop to table",
            theirs["seconds"],
            mine["seconds"],
            "s",
            100,
        )
    if wanted("scaling"):
        small, large = in_turns(*(("opscope", "default", n, "table") for n in (10**6, 10**7)), repeats=5)
        results.limit(
            "10,000,000 ops against 1,000,000: time", large["seconds"] / small["seconds"], "times", 13
        )
        results.limit(
            "10,000,000 ops against 1,000,000: memory", 10 * large["bytes"] / small["bytes"], "times", 11
        )
        saving = peer("opscope", "default", 10**7, "file")
        results.limit("10,000,000 ops: memory to record, stop and save", 10 * saving["bytes"], "MB", 400)
    results.finish()


if __name__ == "__main__":
    run_child(measure)
    main()
