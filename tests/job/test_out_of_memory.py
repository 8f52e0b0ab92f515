"""Real jobs that run out of memory under `opscope run`."""

import os
import re
import signal
import subprocess
import sys

import pytest
import torch

import opscope
from job_programs import PROGRAMS, marked
from opscope.job import inventory
from opscope.utils import control_groups
from support import python, quick_only, write

pytestmark = pytest.mark.usefixtures("native", "quick_start")
PROGRAM = PROGRAMS / "memory.py"
RUN = ("-m", "opscope", "run", "-o", "job.opscope")


def verdict(folder):
    finding, *others = opscope.load(folder / "job.opscope").explain()
    assert finding.cause == "out_of_memory"
    assert "leak" not in finding.detail or "memory_leak" not in [other.cause for other in others]
    return finding


@pytest.mark.parametrize("fault", quick_only(lambda fault: fault == "list", ["list", "graph", "arrays"]))
def test_a_leak(fault, tmp_path):
    printed = python(*RUN, PROGRAM, fault, 220, cwd=tmp_path, status=1).stderr
    finding = verdict(tmp_path)
    assert finding.where.startswith(marked("memory.py", fault))
    assert "This is a leak" in finding.detail
    assert finding.bytes_per_step == pytest.approx(5 << 20 if fault == "graph" else 8 << 20, rel=0.25)
    assert all(text in printed for text in (finding.detail, "by role", "by line")), printed


def test_a_residual_stream_is_no_large_running_total():
    weight = stream = total = torch.ones(1, requires_grad=True)
    for _ in range(100):
        stream = stream + stream * weight
        total = total + weight * weight
    sizes = {keeper.name: keeper.bytes for keeper in keepers_after_an_error(stream, total)}
    assert sizes["total"] <= sizes["stream"] < 3 * sizes["total"]


def keepers_after_an_error(stream, total):
    try:
        stream = stream + stream * 2
        total = total + torch.ones(1, requires_grad=True) * 2
        raise MemoryError
    except MemoryError as error:
        return inventory.keepers(error)


WITHOUT_AN_OPTIMIZER = """\
import resource, torch
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (120 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
torch.set_num_threads(1)
weight = torch.ones(1, requires_grad=True)
total = 0
while True:
    loss = weight
    for _ in range(50):
        loss = loss * weight
    loss.backward()
    total += loss
"""


@pytest.mark.slow
def test_a_running_total_that_keeps_only_the_graphs_nodes(tmp_path):
    write(tmp_path, {"job.py": WITHOUT_AN_OPTIMIZER})
    python(*RUN, "--seconds", "0:0.1", "job.py", cwd=tmp_path, status=1)
    finding = verdict(tmp_path)
    assert finding.where == "job.py(12): <module>" and "`total` keeps autograd's graph" in finding.detail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("numpy.ones((2**20, 2**27))", "this one request is larger than all"),
        ("bytearray(2**50)", "Check first how much this line asks for"),
    ],
)
def test_one_huge_request_outside_torch(call, expected, tmp_path):
    write(tmp_path, {"job.py": f"import numpy, torch\nkept = torch.ones(500, 500)\n{call}\n"})
    python(*RUN, "job.py", cwd=tmp_path, status=1)
    finding = verdict(tmp_path)
    assert finding.where == "job.py(3): <module>"
    assert expected in finding.detail + finding.advice


FAILING_WORKER = """\
import numpy, torch
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return {call} if index == 5 else torch.ones(4)
for batch in torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context="fork"):
    batch.sum()
"""


@pytest.mark.slow
@pytest.mark.parametrize("call", ["torch.ones(2**48)", "numpy.ones(2**48)", "bytearray(2**50)"])
def test_a_request_that_fails_in_a_worker(call, tmp_path):
    write(tmp_path, {"job.py": FAILING_WORKER.format(call=call)})
    python(*RUN, "job.py", cwd=tmp_path, status=1)
    finding = verdict(tmp_path)
    assert finding.where == "job.py(6): __getitem__"
    assert "in a worker of the DataLoader" in finding.detail


@pytest.mark.slow
def test_under_a_limit_on_addresses_our_threads_take_few(tmp_path):
    write(
        tmp_path,
        {"job.py": "import time, torch\ntime.sleep(1)\nprint(open('/proc/self/statm').read().split()[0])"},
    )

    def megabytes(*command):
        limited = ["sh", "-c", 'ulimit -v 100000000; exec "$@"', "sh", sys.executable, *command, "job.py"]
        return int(subprocess.check_output(limited, cwd=tmp_path)) * os.sysconf("SC_PAGESIZE") >> 20

    assert megabytes(*RUN) - megabytes() < 200


@pytest.mark.slow
def test_a_large_batch_and_what_checkpointing_saves(tmp_path):
    python(*RUN, PROGRAM, "large_batch", 220, cwd=tmp_path, status=1)
    finding = verdict(tmp_path)
    assert finding.where.startswith(marked("memory.py", "large_batch"))
    assert "The step is too large" in finding.detail and "the 8 Block modules (blocks.*)" in finding.detail
    assert "blocks.*.mlp.1 (GELU)" in opscope.load(tmp_path / "job.opscope").report("live")
    peaks = []
    for form in ("large_batch", "checkpointed"):
        python(*RUN, "--all", PROGRAM, form, 0, cwd=tmp_path)
        peaks.append(opscope.load(tmp_path / "job.opscope").memory().peak)
    predicted = float(re.search(r"by about ([\d.]+) MB", finding.advice)[1]) * 2**20
    assert predicted == pytest.approx(peaks[0] - peaks[1], rel=0.15)


@pytest.fixture
def small_control_group():
    """A group below our own, which the kernel limits to 700 MB."""
    own = next(
        (folder for folder in control_groups.folders("memory") if (folder / "memory.stat").exists()), None
    )
    group = own and own / f"opscope-test-{os.getpid()}"
    try:
        group.mkdir()
    except (OSError, AttributeError):
        pytest.skip("needs the right to make a control group")
    try:
        if not (limits := [*group.glob("memory.max"), *group.glob("memory.limit_in_bytes")]):
            pytest.skip("the control group cannot limit memory")
        limits[0].write_text(str(700 << 20))
        yield group
    finally:
        group.rmdir()


@pytest.mark.slow
def test_a_status_is_on_disk_before_the_kernel_kills_the_job(small_control_group, tmp_path):
    if re.search(r"SwapTotal: *[1-9]", open("/proc/meminfo").read()):  # noqa: SIM115
        pytest.skip("the job would swap")
    python("-m", "opscope", "build")
    done = subprocess.run(
        [sys.executable, *RUN, PROGRAM, "list", "0"],
        cwd=tmp_path,
        preexec_fn=lambda: (small_control_group / "cgroup.procs").write_text("0"),
    )
    finding = verdict(tmp_path)
    assert done.returncode == -signal.SIGKILL
    assert finding.where.startswith(marked("memory.py", "list"))
    assert "the kernel probably killed it. This is a leak" in finding.detail


@pytest.mark.slow
def test_an_error_that_the_program_handles_is_no_finding(tmp_path):
    code = "import torch\ntry:\n    torch.empty(2**55)\nexcept RuntimeError:\n    pass\nraise KeyError('private')"
    (tmp_path / "job.py").write_text(code)
    python(*RUN, "job.py", cwd=tmp_path, status=1)
    profile = opscope.load(tmp_path / "job.opscope")
    assert "out_of_memory" not in [finding.cause for finding in profile.explain()]
    assert profile.explain().ending == "The program failed with KeyError at job.py(6): <module>."
    assert "private" not in repr(profile.trace.info)


@pytest.mark.slow
def test_the_verdict_survives_a_save_that_fails(tmp_path):
    code = """
import torch
from opscope.activity_profilers.native.recorder import NativeSession

def fail(_):
    raise MemoryError

NativeSession.stop = fail
torch.empty(2**55)
"""
    (tmp_path / "job.py").write_text(code)
    printed = python(*RUN, "job.py", cwd=tmp_path, status=1).stderr
    assert "1. out_of_memory: job.py(9)" in printed and "Exception ignored" not in printed
    assert verdict(tmp_path).where == "job.py(9): <module>"
