"""The memory analysis against torch's timeline, and the guard profiler's accuracy and speed."""

import statistics
import tempfile
import time
import timeit
import warnings

import torch

import opscope
from harness import Results, training_step
from opscope.guards.dynamo import Dynamo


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


def real_check_us(compiled, *arguments):
    """Dynamo's own guards under timeit, up to each frame's first hit."""
    internals, times = Dynamo(), []

    def microseconds(check, variables):
        return statistics.median(timeit.repeat(lambda: check(variables), number=20, repeat=21)) / 20 * 1e6

    def on_frame(code, roots, variables):
        for root in roots:
            times.append(microseconds(root.check, variables) - microseconds(internals.empty_check, variables))
            if root.check(variables):
                break

    with internals.frozen_cache():
        internals.watch(lambda: compiled(*arguments), on_frame)
    return sum(times)


def compiled_for(function, *calls, dynamic=False):
    compiled = torch.compile(function, backend="eager", dynamic=dynamic)
    for arguments in calls:
        compiled(*arguments)
    return compiled


def tensors(count):
    return {f"w{n}": torch.ones(3) for n in range(count)}


def decay(weights):
    return [weight * 0.9 for weight in weights.values()]


def layers(count):
    return torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(count)))


def guarded_programs():
    """Each one's name, compiled function and argument."""
    weights, x = tensors(200), torch.ones(3, 4)
    compiled = compiled_for(decay, [weights])
    yield "a dict of 200 tensors", compiled, weights
    yield "a miss at the last of them", compiled, weights | {"w199": torch.ones(4)}
    yield "a miss at the first of them", compiled, weights | {"w0": torch.ones(4)}
    yield "100 linear layers", compiled_for(layers(100), [x]), x

    encoder = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 6)
    batches = [[torch.ones(2, length, 4)] for length in (3, 4, 5)]
    yield "a transformer, hit after two misses", compiled_for(lambda x: encoder(x), *batches), *batches[0]
    yield (
        "a transformer, dynamic shapes",
        compiled_for(lambda x: encoder(x), batches[0], dynamic=True),
        *batches[1],
    )

    first, second = layers(10), layers(10)

    def broken(x):
        x = first(x)
        torch._dynamo.graph_break()
        return second(x)

    yield "a graph break", compiled_for(broken, [x]), x


def guard_totals(results):
    seconds = []
    for name, compiled, argument in guarded_programs():
        ratios = []
        for _ in range(11):
            started = time.perf_counter()
            total_us = opscope.profile_guards(compiled, argument).total_us
            seconds.append(time.perf_counter() - started)
            ratios.append(total_us / real_check_us(compiled, argument))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        results.limit(
            f"guard total over the real check ({spread}), {name}", statistics.median(ratios), "x", 1.5
        )
    results.limit("the slowest guard report", max(seconds), "s", 5)


def guard_shares(results):
    """One source's share, against what the real check gains when a program takes that source too."""
    weights, model, x = tensors(100), layers(50), torch.ones(4)
    both = compiled_for(lambda weights, model, x: (decay(weights), model(x)), [weights, model, x])
    without = compiled_for(lambda model, x: model(x), [model, x])
    reported, real = [], []
    for _ in range(11):
        report = opscope.profile_guards(both, weights, model, x)
        (node,) = (node for node in report.entries[0].sources if node.name == "L['weights']")
        reported.append(100 * node.time_us / report.total_us)
        real.append(100 - 100 * real_check_us(without, model, x) / real_check_us(both, weights, model, x))
    name = "share of 100 tensors beside 50 layers"
    results.limit(name, statistics.median(reported), "%", peer=statistics.median(real))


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

    guard_totals(results)
    guard_shares(results)
    results.finish()


if __name__ == "__main__":
    main()
