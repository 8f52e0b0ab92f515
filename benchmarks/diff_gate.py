"""How often `opscope diff --threshold 20` is right about 30 steps, while another process loads the machine.

python benchmarks/diff_gate.py [FOLDER TO KEEP THE PROFILES IN]
"""

import contextlib
import io
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Results, in_new_process, run_child

PAIRS, STEPS = 20, 30
PLANTED = ("ops", "python", "memory")
LOAD = """
import random, time, numpy
numbers = numpy.ones(20_000_000)
while True:
    until = time.time() + random.uniform(0.01, 0.5)
    while time.time() < until:
        numbers *= 1.0 if random.random() < 0.5 else sum(range(300_000)) ** 0
    time.sleep(random.uniform(0, 0.1))
"""


def record(planted, path):
    """What is planted is 30% more of its kind: matrix products, Python's own work, or bytes at the peak."""
    import torch

    import opscope

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.randn(166 if planted == "ops" else 128, 256)

    def step():
        held = torch.empty(5_700_000 if planted == "memory" else 4_200_000)
        optimizer.zero_grad()
        for _ in range(3):
            model(batch).square().mean().backward()
        optimizer.step()
        sum(number * number for number in range(130_000 if planted == "python" else 100_000))
        del held

    for _ in range(5):
        step()
    with opscope.profile(profile_memory=True) as prof:
        for _ in range(STEPS):
            step()
    return str(prof.save(path))


def fails(before, after):
    from opscope.cli import main

    with contextlib.redirect_stdout(io.StringIO()):
        return main(["diff", before, after, "--threshold", "20"]) == 1


def main(folder):
    load = subprocess.Popen([sys.executable, "-c", LOAD])
    failed = dict.fromkeys(("nothing", *PLANTED), 0)
    try:
        for pair in range(PAIRS):
            before = in_new_process(__file__, "record", "nothing", folder / f"{pair}-before.opscope")
            for planted in failed:
                failed[planted] += fails(
                    before, in_new_process(__file__, "record", planted, folder / f"{pair}-{planted}.opscope")
                )
    finally:
        load.kill()
    results = Results()
    results.limit("false alarms in identical pairs", failed["nothing"], f"of {PAIRS}", at_most=1)
    for planted in PLANTED:
        results.limit(f"missed regressions in {planted}", PAIRS - failed[planted], f"of {PAIRS}", at_most=1)
    results.finish()


if __name__ == "__main__":
    run_child(record)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
