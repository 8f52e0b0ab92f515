"""Costs that must grow only linearly in a long job: new modules, accumulated cycles, and short threads."""

import os
import threading
import time

from harness import Results, in_new_process, run_child, training_step, watch_memory


def profile_of(who):
    import torch

    import opscope

    return opscope.profile if who == "opscope" else torch.profiler.profile


def new_modules(who, steps):
    import torch

    batch, profile = torch.ones(4), profile_of(who)
    with profile(with_stack=True):
        pass
    started = time.process_time()
    with profile(with_stack=True) as prof:
        for _ in range(int(steps)):
            torch.nn.MSELoss()(batch, batch)
    if who == "opscope":
        prof.modules()
    return time.process_time() - started


def accumulated_cycles(reads, cycles):
    import opscope

    step, started = training_step(), time.process_time()
    handler = (lambda prof: prof.key_averages()) if reads == "each" else None
    plan = opscope.schedule(wait=0, warmup=0, active=1)
    with opscope.profile(schedule=plan, on_trace_ready=handler, acc_events=True, record_shapes=True) as prof:
        for _ in range(int(cycles)):
            step()
            prof.step()
    prof.key_averages().table()
    prof.table("self_cpu_time_total", 10)
    return time.process_time() - started


def short_threads(threads):
    import torch

    import opscope

    layer, batch = torch.nn.Linear(8, 8), torch.ones(2, 8)
    options = {"all_threads": True, "record_shapes": True, "profile_memory": True, "with_stack": True}
    with opscope.profile(**options):
        layer(batch)
    peak, started = watch_memory(), time.process_time()
    with opscope.profile(**options) as prof:
        for _ in range(int(threads)):
            thread = threading.Thread(target=layer, args=(batch,))
            thread.start()
            thread.join()
    prof.key_averages().table()
    return time.process_time() - started, peak() / 1e6


def main():
    os.environ["OPSCOPE_PROFILER"] = "native"
    results = Results()

    def grows(name, small, large):
        results.limit(f"{name}: {small:.2f} s, and for four times as many", large / small, "times", 6)

    small, large = (in_new_process(__file__, "new_modules", "opscope", steps) for steps in (4000, 16_000))
    results.limit(
        "4,000 new modules", small, "s", peer=in_new_process(__file__, "new_modules", "torch", 4000)
    )
    grows("4,000 new modules", small, large)
    for reads, name in (("last", "read at the end"), ("each", "averaged after each")):
        times = (in_new_process(__file__, "accumulated_cycles", reads, cycles) for cycles in (1000, 4000))
        grows(f"1,000 accumulated cycles, {name}", *times)
    small, large = (in_new_process(__file__, "short_threads", threads) for threads in (3000, 12_000))
    grows("3,000 short threads", small[0], large[0])
    results.limit("3,000 short threads: memory", small[1], "MB", 100)
    results.finish()


if __name__ == "__main__":
    run_child(new_modules, accumulated_cycles, short_threads)
    main()
