"""Loading, saving and reporting on a million events, and merging many ranks. Needs HolisticTraceAnalysis."""

import contextlib
import io
import os
import shutil
import subprocess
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

    load = opscope.load
    started = time.perf_counter()
    prof = load(path)
    prof.key_averages().table()
    seconds = time.perf_counter() - started
    if path.endswith(".json"):
        prof.save(f"{path}.opscope")
        prof.export_html(f"{path}.html")
    return seconds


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


def browser_seconds(page, folder):
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={folder}/browser", *["--no-sandbox"] * (os.geteuid() == 0)]
    started = time.perf_counter()
    subprocess.run(["chromium", *flags, "--dump-dom", f"file://{page}"], capture_output=True, check=True)
    return time.perf_counter() - started


def main():
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kineto").mkdir()
        trace = f"{folder}/kineto/rank0.json"
        in_new_process(__file__, "write_kineto_trace", folder)
        from_json, from_saved = (
            in_new_process(__file__, "to_table", path) for path in (trace, f"{trace}.opscope")
        )
        results.ratio(
            "Kineto JSON to table (peer: HTA's parse)",
            in_new_process(__file__, "peer_parse", trace),
            from_json,
            "s",
            3,
        )
        results.ratio("saved profile to table (peer: our JSON)", from_json, from_saved, "s", 10)
        results.limit("saved size per event", os.path.getsize(f"{trace}.opscope") / EVENTS, "B", 25)
        results.limit("HTML report", os.path.getsize(f"{trace}.html") / 1e6, "MB", 5)
        if shutil.which("chromium"):
            opening = min(browser_seconds(f"{trace}.html", folder) for _ in range(3))
            results.limit("starting Chromium and opening it", opening, "s", 2)
        in_new_process(__file__, "write_ranks", folder)
        one, many = (
            in_new_process(__file__, "report_memory", f"{folder}/ranks{name}")
            for name in ("/rank0.opscope", "")
        )
        results.limit("memory to report 256 ranks (peer: one rank)", many, "MB", round(2 * one), one)
    results.finish()


if __name__ == "__main__":
    run_child(write_kineto_trace, write_ranks, to_table, peer_parse, report_memory)
    main()
