"""What recording adds to each op and to a whole step, and what a label costs, against torch.profiler.

Each contender records in a fork of one process, and they take turns every few milliseconds on one core,
so that all of them meet the same noise.
"""

import contextlib
import ctypes
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
import timeit
from functools import partial

import torch

import opscope
from harness import Results, events_per_call, training_step
from opscope.activity_profilers.native import build

EVERYTHING = {"record_shapes": True, "profile_memory": True, "with_stack": True}
CPU = [torch.profiler.ProfilerActivity.CPU]
HELPERS = """
#include <opscope/profiler.h>
extern "C" void our_labels(int n) { while (n--) { OPSCOPE_LABEL("a C++ label"); } }
extern "C" void torch_labels(int n) { while (n--) { RECORD_USER_SCOPE("a C++ label"); } }
static at::CallbackHandle handle;
extern "C" void add_empty_callback() {
  handle = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction&) { return std::unique_ptr<at::ObserverContext>(); },
      [](const at::RecordFunction&, at::ObserverContext*) {}));
}
extern "C" void remove_empty_callback() { at::removeCallback(handle); }
"""


def compile_helpers():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-shared", "-fPIC", f"-I{opscope.get_include()}", *build.torch_compile_flags()]
        command = ["c++", *flags, "-x", "c++", "-", "-o", f"{folder}/helpers.so", *build.torch_link_flags()]
        subprocess.run(command, input=HELPERS, text=True, check=True)
        return ctypes.CDLL(f"{folder}/helpers.so")


def take_turns(make, work, connection):
    work()  # a new fork first has to copy the pages that it writes
    with make():
        while connection.recv():
            started = time.thread_time()
            work()
            connection.send(time.thread_time() - started)
        os._exit(0)  # stopping is not measured here, and takes torch long


def take_short_turns(make, work, connection):
    """A recording of its own in each turn, so that torch reuses the memory of the last."""
    for _ in range(3):
        with make():
            work()
    while connection.recv():
        with make():
            started = time.thread_time()
            work()
            taken = time.thread_time() - started
        connection.send(taken)
    os._exit(0)


def seconds_per_turn(contenders, work, turns, take_turns=take_turns):
    fork, connections, workers = multiprocessing.get_context("fork"), {}, []
    for name, make in contenders.items():
        connections[name], far_end = fork.Pipe()
        workers.append(fork.Process(target=take_turns, args=(make, work, far_end)))
        workers[-1].start()
    taken = {name: [] for name in contenders}
    for _ in range(turns + 1):
        for name, connection in connections.items():
            connection.send(True)
            taken[name].append(connection.recv())
    for connection, worker in zip(connections.values(), workers, strict=True):
        connection.send(False)
        worker.join()
    return {name: statistics.mean(seconds[1:]) for name, seconds in taken.items()}


def added_seconds(contenders, work, turns, repeats, take_turns=take_turns):
    """Per turn, as the median of several recordings: what each contender adds, and under "off" the work itself."""
    runs = [
        seconds_per_turn({"off": contextlib.nullcontext, **contenders}, work, turns, take_turns)
        for _ in range(repeats)
    ]
    added = {name: statistics.median(run[name] - run["off"] for run in runs) for name in contenders}
    return added | {"off": statistics.median(run["off"] for run in runs)}


def transformer_step():
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, 32, 128)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    step()
    return step


def report_per_op(results, name, per_turn, ops):
    added = {who: seconds * 1e9 / ops for who, seconds in per_turn.items()}
    for options in ("default", "everything"):
        results.ratio(
            f"{name}, {options}: added per op", added["torch", options], added["opscope", options], "ns", 1.5
        )
    ours, floor = added["opscope", "default"], added["floor"]
    results.limit(f"{name}: against an empty callback, which adds {floor:.0f} ns", ours / floor, "times", 1.3)


def main():
    os.environ["OPSCOPE_PROFILER"] = "native"
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    helpers, results = compile_helpers(), Results()

    @contextlib.contextmanager
    def empty_callback():
        helpers.add_empty_callback()
        yield
        helpers.remove_empty_callback()

    contenders = {"floor": empty_callback}
    for options, keywords in (("default", {}), ("everything", EVERYTHING)):
        contenders["torch", options] = partial(torch.profiler.profile, activities=CPU, **keywords)
        contenders["opscope", options] = partial(opscope.profile, activities=CPU, **keywords)

    step = training_step()

    def twenty_steps():
        for _ in range(20):
            step()

    ops = events_per_call(twenty_steps)
    for events, repeats in ((100_000, 15), (1_000_000, 5)):
        per_turn = added_seconds(contenders, twenty_steps, events // ops, repeats)
        report_per_op(results, f"{events:,} ops", per_turn, ops)
    per_turn = added_seconds(contenders, lambda: (twenty_steps(), twenty_steps()), 30, 5, take_short_turns)
    report_per_op(results, f"recordings of {2 * ops:,} ops", per_turn, 2 * ops)

    added = added_seconds(contenders, transformer_step(), turns=20, repeats=5)
    for options in ("default", "everything"):
        theirs, ours = (100 * added[who, options] / added["off"] for who in ("torch", "opscope"))
        results.limit(f"slowdown of a transformer step, {options}", ours, "%", peer=theirs)

    def idle(label):
        """The best of many tries, since the target is a time and the machine's speed drifts."""
        return (
            min(timeit.repeat("with label('x'): pass", number=10_000, repeat=200, globals={"label": label}))
            * 100
        )

    results.limit(
        "a label with no profiler",
        idle(opscope.record_function),
        "us",
        0.3,
        idle(torch.profiler.record_function),
    )

    def per_label(make, labels):
        contender = {"on": partial(make, activities=CPU)}
        return seconds_per_turn(contender, partial(labels, 10_000), turns=100)["on"] * 1e5

    theirs = per_label(torch.profiler.profile, helpers.torch_labels)
    results.limit(
        "a C++ label while recording", per_label(opscope.profile, helpers.our_labels), "ns", 150, theirs
    )
    results.finish()


if __name__ == "__main__":
    main()
