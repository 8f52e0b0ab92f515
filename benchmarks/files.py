"""Loading, saving and reporting on a million events, and merging many ranks. Needs HolisticTraceAnalysis."""

import contextlib
import io
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

from harness import Results, events_per_call, in_new_process, run_child, training_step, watch_memory

EVENTS = 1_000_000


def write_kineto_trace(folder):
    import torch

    step = training_step()
    steps = EVENTS // events_per_call(step)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as prof:
        for _ in range(steps):
            step()
    prof.export_chrome_trace(f"{folder}/kineto/rank0.json")


def write_ranks(folder):
    import opscope

    step = training_step()
    with opscope.profile() as prof:
        for _ in range(150):
            step()
            with opscope.record_function("gloo:all_reduce"):
                pass
    for rank in range(256):
        opscope.Profile(prof.trace.with_info(rank=rank, world_size=256)).save(f"{folder}/ranks/")


def to_table(path):
    import opscope

    load, added = opscope.load, watch_memory()
    started = time.perf_counter()
    prof = load(path)
    prof.key_averages().table()
    found = {"seconds": time.perf_counter() - started, "bytes": added()}
    if path.endswith("rank0.json"):
        prof.save(f"{path}.opscope")
    return found


def bare_parse(path):
    import orjson

    text = Path(path).read_bytes()
    started = time.perf_counter()
    document = orjson.loads(text)
    seconds = time.perf_counter() - started
    assert document["traceEvents"]
    return seconds


def write_repeated(source, target, least_bytes):
    """The events again and again, each time on another thread."""
    head, events = re.split(rb'(?<="traceEvents": \[)', Path(source).read_bytes(), maxsplit=1)
    events = events[: events.rindex(b"]")]
    thread = re.search(rb'"tid": [1-9]\d*', events)[0]
    with open(target, "wb") as file:
        file.write(head + events)
        while file.tell() < least_bytes:
            file.write(b"," + events.replace(thread, b'"tid": %d' % (file.tell() >> 20)))
        file.write(b"]}")


def peer_parse(path):
    from hta.common.trace import parse_trace_file

    started = time.perf_counter()
    parse_trace_file(path)
    return time.perf_counter() - started


def report_memory(path):
    from opscope.cli import main

    added = watch_memory()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["report", path]) == 0
    return added() / 1e6


def main():
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kineto").mkdir()
        trace = f"{folder}/kineto/rank0.json"
        in_new_process(__file__, "write_kineto_trace", folder)
        turns = [
            [in_new_process(__file__, how, trace) for how in ("to_table", "bare_parse")] for _ in range(3)
        ]
        from_json = statistics.median(ours["seconds"] for ours, _ in turns)
        from_saved = in_new_process(__file__, "to_table", f"{trace}.opscope")["seconds"]
        peers = {"HTA's parse": (in_new_process(__file__, "peer_parse", trace), 10)}
        peers["orjson.loads"] = statistics.median(theirs for _, theirs in turns), 1
        for peer, (seconds, target) in peers.items():
            results.ratio(f"Kineto JSON to table (peer: {peer})", seconds, from_json, "s", target)
        results.ratio(
            "its peak memory (peer: the file)",
            os.path.getsize(trace) / 1e6,
            turns[0][0]["bytes"] / 1e6,
            "MB",
            1,
        )
        write_repeated(trace, f"{folder}/large.json", 3e9)
        large = in_new_process(__file__, "to_table", f"{folder}/large.json")
        gigabytes = os.path.getsize(f"{folder}/large.json") / 1e9
        results.limit(
            f"peak memory for {gigabytes:.1f} GB, read in {large['seconds']:.0f} s",
            large["bytes"] / 1e9,
            "GB",
            2,
        )
        results.ratio("saved profile to table (peer: our JSON)", from_json, from_saved, "s", 10)
        results.limit("saved size per event", os.path.getsize(f"{trace}.opscope") / EVENTS, "B", 25)
        in_new_process(__file__, "write_ranks", folder)
        one, many = (
            in_new_process(__file__, "report_memory", f"{folder}/ranks{name}")
            for name in ("/rank0.opscope", "")
        )
        results.limit("memory to report 256 ranks (peer: one rank)", many, "MB", round(2 * one), one)
    results.finish()


if __name__ == "__main__":
    run_child(write_kineto_trace, write_ranks, to_table, bare_parse, peer_parse, report_memory)
    main()
