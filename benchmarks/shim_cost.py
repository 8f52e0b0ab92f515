"""Times `key_averages()` with and without the shim, and the repeated use of an attribute that warns."""

import argparse
import gc
import statistics
import time
import timeit
import warnings

import torch

import compat
from harness import Results, training_step

OLD = torch.autograd.profiler.profile
TARGETS = {"3": 0.4, "90": 0.8, "270": 1, "10,000": 1}
"""Stock torch's time over the shim's. On a few events, the shim only has to stay near torch's speed."""
OPTIONS = {"record_shapes": True, "profile_memory": True}
STACKS = {"with_stack": True, "experimental_config": torch.profiler._ExperimentalConfig(verbose=True)}


def nothing(prof):
    return prof


def summed_once(prof):
    prof.key_averages()
    return prof


def events_read(prof):
    len(prof.function_events)
    return prof


PATHS = {
    # The profiler, its options, what happens before the clock starts, and the arguments of key_averages.
    "first call": (OLD, {}, nothing, ()),
    "first call, by shape": (OLD, OPTIONS, nothing, (True,)),
    "again": (OLD, {}, summed_once, ()),
    "after function_events": (OLD, {}, events_read, ()),
    "on the EventList, by shape": (OLD, OPTIONS, lambda prof: prof.function_events, (True,)),
    "on the EventList, by stack": (OLD, STACKS, lambda prof: prof.function_events, (False, 5)),
    "torch.profiler, first call": (torch.profiler.profile, {}, nothing, ()),
    "torch.profiler, again": (torch.profiler.profile, {}, summed_once, ()),
}


def seconds_to_sum(work, make, options, prepare, arguments):
    with make(**options) as prof:
        work()
    summable = prepare(prof)
    gc.disable()
    started = time.perf_counter()
    summable.key_averages(*arguments)
    seconds = time.perf_counter() - started
    gc.enable()
    return seconds


def in_turns(work, path, repeats):
    """Return the median microseconds of stock torch and of the shim."""
    stock, shimmed = [], []
    for _ in range(repeats):
        stock.append(seconds_to_sum(work, *path))
        compat.install()
        seconds_to_sum(lambda: torch.ones(1), *path)  # Python's caches of the patched classes are cold
        shimmed.append(seconds_to_sum(work, *path))
        compat.uninstall()
        seconds_to_sum(lambda: torch.ones(1), *path)
    return statistics.median(stock) * 1e6, statistics.median(shimmed) * 1e6


def compare_key_averages(results, sizes):
    step = training_step()
    workloads = {
        "3": (lambda: torch.ones(1), 21),
        "90": (lambda: [torch.ones(1) for _ in range(30)], 21),
        "270": (step, 11),
        "10,000": (lambda: [step() for _ in range(37)], 3),
    }
    for size in sizes:
        work, repeats = workloads[size]
        for name, path in PATHS.items():
            stock, shimmed = in_turns(work, path, repeats)
            results.ratio(f"key_averages, {size} ops, {name}", stock, shimmed, "us", TARGETS[size])


def time_warned_attribute(results):
    compat.install()
    for action in ("default", "ignore"):
        with warnings.catch_warnings(record=True):
            warnings.simplefilter(action)
            with torch.autograd.profiler.profile() as prof:
                torch.ones(1)
            names = {"row": prof.key_averages()[0]}
            seconds = min(timeit.repeat("row.cuda_time_total", number=100_000, repeat=5, globals=names))
        results.limit(f"row.cuda_time_total again, filter {action}", seconds * 10, "us", 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=TARGETS, default=list(TARGETS))
    warnings.simplefilter("ignore")
    sizes = parser.parse_args().ops
    results = Results()
    compare_key_averages(results, sizes)
    time_warned_attribute(results)
    results.finish()
