"""What recording adds to each op and to a whole step, and what a label costs, against torch.profiler.

Short runs of each contender take turns in one process. Each is set against the unprofiled runs next to
it, which shared the machine's mood, and the median of those differences counts.
"""

import contextlib
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
import timeit
from collections import defaultdict
from functools import partial

import torch

import opscope
from harness import Results, events_per_call, training_step
from opscope.activity_profilers import build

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


def seconds_per_step(make, step, steps):
    with make():
        step()
        started = time.perf_counter()
        for _ in range(steps):
            step()
        return (time.perf_counter() - started) / steps


def added_seconds(contenders, step, steps, rounds):
    """Per step: what each contender adds, and under "off" the step's own time."""
    seconds = partial(seconds_per_step, step=step, steps=steps)
    found = defaultdict(list)
    for _ in range(rounds):
        for name, make in contenders.items():
            before, profiled, after = map(seconds, (contextlib.nullcontext, make, contextlib.nullcontext))
            found["off"].append(before)
            found[name].append(profiled - (before + after) / 2)
    return {name: statistics.median(values) for name, values in found.items()}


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


def main():
    os.environ["OPSCOPE_PROFILER"] = "native"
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
    per_step = added_seconds(contenders, step, steps=50, rounds=100)
    added = {name: seconds * 1e9 / events_per_call(step) for name, seconds in per_step.items()}
    for options, target in (("default", 1.4), ("everything", 1.5)):
        results.ratio(
            f"added per op, {options}", added["torch", options], added["opscope", options], "ns", target
        )
    results.limit("added per op by an empty callback", added["floor"], "ns")

    added = added_seconds(contenders, transformer_step(), steps=2, rounds=40)
    for options in ("default", "everything"):
        theirs, ours = (100 * added[who, options] / added["off"] for who in ("torch", "opscope"))
        results.limit(f"slowdown of a transformer step, {options}", ours, "%", peer=theirs)

    def idle(label):
        return (
            min(timeit.repeat("with label('x'): pass", number=10_000, repeat=10, globals={"label": label}))
            * 100
        )

    results.limit(
        "a label with no profiler",
        idle(opscope.record_function),
        "us",
        1,
        idle(torch.profiler.record_function),
    )

    def per_label(make, labels):
        runs = (
            seconds_per_step(partial(make, activities=CPU), partial(labels, 10_000), 5) for _ in range(11)
        )
        return statistics.median(runs) * 1e5

    theirs = per_label(torch.profiler.profile, helpers.torch_labels)
    results.limit(
        "a C++ label while recording", per_label(opscope.profile, helpers.our_labels), "ns", 150, theirs
    )
    results.finish()


if __name__ == "__main__":
    main()
