"""What the benchmarks share: the workload, fresh processes, peak memory, and the table of ratios."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path


def training_step():
    """One SGD step of a small MLP: about 270 ops, so small that the profiler's own cost shows."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = [layer for _ in range(5) for layer in (torch.nn.Linear(16, 16), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    batch = torch.randn(4, 16)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    for _ in range(3):
        step()
    return step


def events_per_call(step):
    import opscope

    with opscope.profile(activities=["cpu"]) as prof:
        step()
    return len(prof.trace.spans)


def in_new_process(script, *arguments, **environment):
    """Run `script --child ARGUMENTS` and return the JSON on its last line."""
    command = [sys.executable, script, "--child", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def run_child(*functions):
    """In a process started by `in_new_process`, run the named function and exit."""
    if sys.argv[1:2] == ["--child"]:
        function = next(one for one in functions if one.__name__ == sys.argv[2])
        print(json.dumps(function(*sys.argv[3:])), flush=True)
        os._exit(0)  # freeing millions of objects takes longer than the measurement


def _status_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def watch_memory():
    """Returns a function that gives the peak resident bytes added since now. Linux only."""
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    return lambda: _status_bytes("VmHWM") - before


class Results:
    def __init__(self):
        self.missed = False
        print("| measure | peer | opscope | ratio | target |\n|---|---|---|---|---|")

    def ratio(self, name, peer, ours, unit, at_least=None):
        ratio = peer / ours
        self._row(
            name,
            f"{peer:,.4g} {unit}",
            f"{ours:,.4g} {unit}",
            f"{ratio:,.{2 if ratio < 10 else 0}f}x",
            at_least and f"{at_least}x",
        )
        self._judge(at_least is None or ratio >= at_least)

    def limit(self, name, ours, unit, at_most=None, peer=None):
        shown = "" if peer is None else f"{peer:,.4g} {unit}"
        self._row(
            name, shown, f"{ours:,.4g} {unit}", "", None if at_most is None else f"at most {at_most} {unit}"
        )
        self._judge(at_most is None or ours <= at_most)

    def _row(self, *cells):
        print("| " + " | ".join(cell or "" for cell in cells) + " |", end="")

    def _judge(self, met):
        self.missed |= not met
        print("" if met else " MISSED", flush=True)

    def finish(self):
        raise SystemExit(int(self.missed))
