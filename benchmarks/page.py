"""The size of the HTML report, and the time that Chromium takes to draw it, for ten million ops and for many ranks.

python benchmarks/page.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Results, events_per_call, in_new_process, run_child, training_step


def save(folder, ops, ranks):
    import opscope

    step = training_step()
    steps = int(ops) // events_per_call(step) + 1
    with opscope.profile(with_stack=True, profile_memory=True, record_shapes=True, max_events=10**8) as prof:
        for _ in range(steps):
            step()
    for rank in range(int(ranks)):
        opscope.Profile(prof.trace.with_info(rank=rank, world_size=int(ranks))).save(f"{folder}/")


def seconds_to_write(folder):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "opscope", "report", folder, "--html", f"{folder}.html"], check=True
    )
    return time.perf_counter() - began


def seconds_to_draw(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("#memory canvas")
        tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - began


def main(scratch):
    results = Results()
    for name, ops, ranks in (
        ("ten million ops", 10**7, 1),
        ("30,000 ops", 30_000, 1),
        ("256 ranks", 10_000, 256),
    ):
        folder = scratch / f"{ops}-{ranks}"
        in_new_process(__file__, "save", folder, ops, ranks)
        results.limit(
            f"{name}: writing",
            seconds_to_write(folder),
            "s",
            at_most=10 if ops == 10**7 else None,
        )
        page = Path(f"{folder}.html")
        results.limit(f"{name}: size", page.stat().st_size / 1e6, "MB", at_most=5)
        results.limit(f"{name}: drawing", seconds_to_draw(page), "s", at_most=2)
    results.finish()


if __name__ == "__main__":
    run_child(save)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
