"""Two jobs for each cause that needs a device, and healthy ones."""

import json
import time

import pytest
import torch

import opscope
from gpu_support import BOTH, training_step
from simulated_gpu import gpu

pytestmark = pytest.mark.usefixtures("profiler")
MS = 1_000_000
X = torch.ones(4, 4)


def recorded(step, **options):
    step()
    torch.cuda.synchronize()
    with opscope.profile(activities=BOTH, with_stack=True, **options) as prof:
        for _ in range(8):
            step()
            prof.step()
    return prof


def read_each_value():
    with gpu.with_a_drivers_delay():
        for _ in range(200):
            gpu.launch("norm", 8000)
            with gpu.running_ops():
                X[0, 0].item()


def wait_then_prepare():
    for _ in range(3):
        gpu.launch("gemm", 4 * MS)
        torch.cuda.synchronize()
        time.sleep(0.003)


def tiny_ops():
    with gpu.running_ops(), gpu.with_a_drivers_delay():
        for _ in range(300):
            X.add(1)


def tiny_kernels_with_slow_launches():
    with gpu.delays(call_ns=30_000, launch_ns=0):
        for _ in range(200):
            gpu.launch("tiny", 2000)


def reduce_after_compute():
    gpu.launch("gemm", 4 * MS)
    gpu.all_reduce(1024, 8 * MS)
    torch.cuda.synchronize()


def starve():
    gpu.launch("gemm", MS)
    with opscope.record_function("read"):  # Outside a label, it could be a server that waits for a request.
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (read_each_value, "host_sync"),
        (wait_then_prepare, "host_sync"),
        (tiny_ops, "launch_bound"),
        (tiny_kernels_with_slow_launches, "launch_bound"),
        (reduce_after_compute, "exposed_communication"),
        (starve, "waiting"),
    ],
)
def test_a_planted_problem_comes_first(step, cause):
    findings = recorded(step).explain()
    assert findings and findings[0].cause == cause, findings
    # The simulation's own functions count as the user's.
    assert findings[0].where.endswith((step.__name__, ": launch", ": all_reduce", ": _synchronize")), findings


def test_a_line_has_the_time_of_the_kernels_that_it_launched():
    with opscope.profile(activities=BOTH, with_lines=True) as prof, gpu.running_ops():
        for _ in range(50):
            X.T @ X
    (device,) = prof.devices()
    assert sum(row.device_us for row in prof.lines()) == pytest.approx(device.busy_us, rel=0.1)


def busy_with_one_read():
    gpu.launch("gemm", 20 * MS)
    with gpu.running_ops():
        X.sum().item()


def host_work_behind_the_devices():
    gpu.launch("gemm", 30 * MS)
    time.sleep(0.005)


def overlapped_communication():
    gpu.launch("gemm", 20 * MS)
    with gpu.using(0, stream=20):
        gpu.all_reduce(1024, 12 * MS)
    torch.cuda.synchronize()


@pytest.mark.parametrize("step", [busy_with_one_read, host_work_behind_the_devices, overlapped_communication])
def test_a_busy_device_has_no_findings(step):
    assert recorded(step).explain() == []


def test_kernels_have_ops_modules_and_flops_and_idle_time_adds_up():
    with gpu.running_ops():
        prof = recorded(training_step("cnn"), record_shapes=True)
    (device,) = prof.devices()
    kernels, idle = (json.loads(prof.report(by, "json")) for by in ("kernel", "idle"))
    assert sum(row["idle_us"] for row in idle) == pytest.approx(device.idle_us)
    assert sum(row["calls"] for row in kernels) == device.launches
    assert sum(step.device_busy_us for step in prof.steps()) == pytest.approx(device.busy_us)
    (product,) = (row for row in kernels if row["op"] == "aten::addmm")
    assert product["module"] == "5" and product["flops_per_second"] > 0
