"""Real jobs that hang under `opscope run`."""

import json
import os
import signal
import subprocess

import pytest

import opscope
from job_programs import PROGRAMS, marked, running, wait_until
from opscope.cli import main
from support import python, write

pytestmark = pytest.mark.usefixtures("native", "quick_start")
RUN = ("-m", "opscope", "run")
JOB = """
import os, time, torch

def wait_for(name):
    # The loop is one line, so that the stack has that line at any moment.
    while not os.path.exists(name): time.sleep(0.05)

for step in range(8):
    with torch.profiler.record_function("step"):
        torch.ones(2).exp()
        if step in (4, 7):
            print("waiting", flush=True)
            wait_for(f"go{step}")
"""


def explained(path, capsys):
    assert main(["explain", str(path), "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


def stalled_ranks(folder):
    statuses = (
        opscope.load(path).trace.info.status
        for path in folder.glob("child-*.opscope")
        if path.stat().st_size > 100
    )
    return sum(bool(status and status.progress.steps == 6) for status in statuses)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("holds_the_gil", "rank 2 never entered all_reduce 12; it is at "),
        ("mismatch", "rank 2 entered broadcast 12 at "),
        ("stuck_worker", "rank 2 never entered all_reduce 12; its DataLoader worker is at "),
        ("frozen", "rank 2 left no status, and so probably died or froze; the others wait at "),
        ("crash", "rank 2 is dead: it crashed with SIGSEGV at "),
        ("error", "rank 2 is dead: it failed with KeyError at "),
    ],
)
def test_four_ranks_that_are_killed(fault, verdict, tmp_path, capsys):
    options = ("--children", "--stall", "2", "-o", "out")
    with running(
        *RUN, *options, PROGRAMS / "ranks.py", fault, cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as job:
        if fault in ("crash", "error"):
            job.wait()
        wait_until(lambda: stalled_ranks(tmp_path / "out") == 4 - (fault == "frozen"))
    findings = explained(tmp_path / "out", capsys)["findings"]
    where = findings[0]["where"].replace("all_reduce 11", "all_reduce 12")  # DDP's set-up depends on torch.
    assert findings[0]["cause"] == "hang"
    assert where.startswith(verdict + marked("ranks.py", fault)), findings
    assert "exposed_communication" not in [finding["cause"] for finding in findings]


@pytest.mark.parametrize("options", [(), pytest.param(("--steps", "1:3"), marks=pytest.mark.slow)])
def test_a_pause_that_ends_leaves_nothing_and_ctrl_c_keeps_the_hang(options, tmp_path, capsys):
    write(tmp_path, {"job.py": JOB})
    status = tmp_path / ("job.opscope.status" if options else "job.opscope")
    options = (*options, "--stall", "0.5", "--step-on", "step")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with running(
        *RUN, *options, "job.py", cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL), **streams
    ) as job:
        for steps in (4, 7):
            job.stdout.readline()
            wait_until(lambda steps=steps: status.exists() and f'"steps":{steps}' in status.read_text())
            first = explained(tmp_path / "job.opscope", capsys)["findings"][0]
            assert (first["cause"], first["where"]) == ("hang", "job.py(5): wait_for")
            assert f"After {steps} steps" in first["detail"]
            (tmp_path / "go4").touch()
        job.send_signal(signal.SIGINT)
        job.wait()
    profile = opscope.load(tmp_path / "job.opscope")
    assert (profile.explain()[0].cause, profile.explain()[0].where) == ("hang", "job.py(5): wait_for")
    assert "aten::exp" in profile.report()
    assert "job.py(12): <module>" in profile.report("thread")


@pytest.mark.parametrize("window", [(), pytest.param(("--steps", "1:3"), marks=pytest.mark.slow)])
def test_ctrl_c_keeps_the_hang_of_a_job_that_is_slow_to_clean_up(window, tmp_path):
    code = f"import time\ntry:\n    exec({JOB!r})\nfinally:\n    time.sleep(0.3)\n"
    command = (*RUN, *window, "--stall", "0.5", "--step-on", "step", "job.py")
    status = write(tmp_path, {"job.py": code}) / ("job.opscope.status" if window else "job.opscope")
    with running(*command, cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as job:
        wait_until(lambda: status.exists() and '"steps":4' in status.read_text())
        job.send_signal(signal.SIGINT)
        job.wait()
    assert [finding.cause for finding in opscope.load(tmp_path / "job.opscope").explain()][:1] == ["hang"]


def test_a_long_pause_is_no_hang(tmp_path):
    code = JOB.replace('wait_for(f"go{step}")', 'wait_for("job.opscope") if step == 4 else None')
    python(*RUN, "--stall", "0.3", "--step-on", "step", "job.py", cwd=write(tmp_path, {"job.py": code}))
    explanation = opscope.load(tmp_path / "job.opscope").explain()
    assert ("hang" in [finding.cause for finding in explanation], explanation.ending) == (False, "")
    assert sorted(os.listdir(tmp_path)) == ["job.opscope", "job.py"]
