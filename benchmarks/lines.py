"""What `opscope run` costs with its default options, beside torch.profiler with stacks and beside py-spy.

Short turns with and without each tool alternate in one process. It needs `py-spy`, and the right to attach.
"""

import contextlib
import os
import signal
import statistics
import subprocess
import tempfile
import time

import torch

import opscope
from harness import Results
from recording_cost import CPU, compile_helpers, transformer_step

ROUNDS = 15


def plain_python():
    def odd(number):
        return number & 1

    return sum(odd(number) for number in range(150_000))


@contextlib.contextmanager
def py_spy():
    with tempfile.TemporaryDirectory() as folder:
        command = ["py-spy", "record", "--pid", str(os.getpid()), "--output", f"{folder}/flame.svg"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()  # It has attached.
            yield
            spy.send_signal(signal.SIGINT)
            spy.communicate()


def slowdowns(contenders, work, calls):
    """Return each contender's slowdown in percent, against the plain turns before and after its own."""

    def turn(make):
        with make():
            work()
            began = time.perf_counter()
            for _ in range(calls):
                work()
            return time.perf_counter() - began

    ratios = {name: [] for name in contenders}
    before = turn(contextlib.nullcontext)
    for _ in range(ROUNDS):
        for name, make in contenders.items():
            taken = turn(make)
            after = turn(contextlib.nullcontext)
            ratios[name].append(2 * taken / (before + after))
            before = after
    return {name: 100 * (statistics.median(values) - 1) for name, values in ratios.items()}


def main():
    helpers = compile_helpers()

    @contextlib.contextmanager
    def empty_callback():
        helpers.add_empty_callback()
        yield
        helpers.remove_empty_callback()

    contenders = {
        "opscope": lambda: opscope.profile(activities=["cpu"], with_lines=True, all_threads=True),
        "torch.profiler with stacks": lambda: torch.profiler.profile(activities=CPU, with_stack=True),
        "py-spy": py_spy,
        "an empty torch callback": empty_callback,
    }
    results = Results()
    for name, work, calls, target in (
        ("a transformer's step", transformer_step(), 3, 5),
        ("a loop of plain Python", plain_python, 4, 10),
    ):
        slower = slowdowns(contenders, work, calls)
        ours = slower.pop("opscope")
        for peer, theirs in slower.items():
            results.limit(f"slowdown of {name}, beside {peer}", ours, "%", target, theirs)
    results.finish()


if __name__ == "__main__":
    main()
