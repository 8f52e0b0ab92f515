"""`explain` on a million recorded ops, its memory over many ranks, and device figures against Holistic Trace Analysis.

python benchmarks/explaining.py
"""

import contextlib
import io
import json
import statistics
import tempfile
import time
from pathlib import Path

from harness import Results, events_per_call, in_new_process, run_child, training_step, watch_memory

OPS = 1_000_000


def explained(*names):
    import opscope

    step = training_step()
    options = dict.fromkeys(names, True)
    steps = OPS // events_per_call(step) + 1
    with opscope.profile(activities=["cpu"], **options) as prof:
        for _ in range(steps):
            step()
    began = time.perf_counter()
    prof.explain()
    return time.perf_counter() - began


def save_ranks(folder):
    import opscope

    step = training_step()
    with opscope.profile(activities=["cpu"]) as prof:
        for _ in range(400):
            step()
    for ranks in (4, 128):
        for rank in range(ranks):
            opscope.Profile(prof.trace.with_info(rank=rank, world_size=ranks)).save(f"{folder}/{ranks}/")


def peak_of_ranks(folder):
    from opscope.cli import main

    peak = watch_memory()
    with contextlib.redirect_stdout(io.StringIO()):
        main(["explain", folder])
    return peak() / 2**20


def write_gpu_trace(path):
    """Made up, in Kineto's form: a million ops, every fourth of which launches a kernel."""
    with open(path, "w") as file:
        file.write('{"schemaVersion": 1, "distributedInfo": {"rank": 0}, "traceEvents": [\n')

        def add(category, name, start, length, place=(9, 9), **arguments):
            event = {
                "ph": "X",
                "cat": category,
                "name": name,
                "pid": place[0],
                "tid": place[1],
                "ts": start,
                "dur": length,
            }
            file.write(json.dumps(event | {"args": arguments}) + ",\n")

        for op in range(1, OPS + 1):
            ids = {"External id": op}
            add("cpu_op", f"aten::op{op % 40}", 10 * op, 8, **ids)
            if op % 4 == 0:
                name, stream, length = (
                    ("ncclKernel_AllReduce", 8, 900) if op % 400 == 0 else (f"gemm{op % 40}", 7, 15)
                )
                add("cuda_runtime", "cudaLaunchKernel", 10 * op + 1, 4, correlation=op, **ids)
                add(
                    "kernel",
                    name,
                    10 * op + 9,
                    length,
                    (0, stream),
                    correlation=op,
                    device=0,
                    stream=stream,
                    **ids,
                )
        file.write(
            '{"ph": "M", "name": "process_name", "pid": 9, "tid": 0, "ts": 0, "args": {"name": "python"}}]}'
        )


def by_opscope(path):
    import opscope

    load, began = opscope.load, time.perf_counter()
    (device,) = load(path).devices()
    overlap = 1 - device.exposed_communication_us / device.communication_us
    return (
        time.perf_counter() - began,
        round(100 * device.idle_us / device.span_us, 2),
        round(100 * overlap, 2),
    )


def by_hta(path):
    from hta.trace_analysis import TraceAnalysis

    began = time.perf_counter()
    analysis = TraceAnalysis(trace_files={0: path}, trace_dir=str(Path(path).parent))
    idle = analysis.get_temporal_breakdown(visualize=False)["idle_time_pctg"][0]
    overlap = analysis.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"][0]
    return time.perf_counter() - began, idle, overlap


def main(folder):
    results = Results()
    for options in ((), ("with_lines",), ("with_stack", "profile_memory", "record_shapes")):
        name = f"explain, a million ops, {' '.join(options) or 'no options'}"
        results.limit(name, in_new_process(__file__, "explained", *options), "s", at_most=1)
    in_new_process(__file__, "save_ranks", folder)
    few, many = (in_new_process(__file__, "peak_of_ranks", folder / str(ranks)) for ranks in (4, 128))
    results.limit(
        "explain's peak memory, 128 ranks against 4", many, "MB", at_most=round(1.2 * few), peer=few
    )
    write_gpu_trace(folder / "gpu.json")
    turns = [
        [in_new_process(__file__, one, folder / "gpu.json") for one in ("by_hta", "by_opscope")]
        for _ in range(3)
    ]
    assert all(hta[1:] == own[1:] for hta, own in turns), turns
    theirs, ours = (statistics.median(answer[0] for answer in each) for each in zip(*turns, strict=True))
    results.ratio("idle time and overlap from JSON, against HTA", theirs, ours, "s", at_least=10)
    results.finish()


if __name__ == "__main__":
    run_child(explained, save_ranks, peak_of_ranks, by_opscope, by_hta)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
