"""Timing by CUDA events, device memory, and the shim's `use_cuda`."""

import json

import pytest
import torch

import opscope
import opscope_compat
from gpu_support import assert_same, device_figures, ours_and_torchs, recorded, rows_of, training_step
from simulated_gpu import gpu

EVERYTHING = {"record_shapes": True, "profile_memory": True, "with_stack": True}


def as_torch(step, **options):
    with torch.autograd.profiler.profile(use_device="cuda", **options) as prof:
        step()
    return prof


@pytest.mark.parametrize("kind", ["cnn", "transformer"])
def test_cuda_events_time_each_op_as_torchs_do(kind):
    step = training_step(kind)
    ours, theirs = recorded(opscope.profile, lambda _: step(), state="cuda_events"), as_torch(step)
    assert device_figures(ours) == pytest.approx(device_figures(theirs))
    assert rows_of(ours)["aten::addmm", "CPU"].device_time == 1100
    assert not ours.events("device")
    assert ours.key_averages().table().splitlines()[-1] == theirs.key_averages().table().splitlines()[-1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use_kineto", [False, True])
def test_the_shims_use_cuda(use_kineto):
    step = training_step("cnn")
    expected = {
        key: row for key, row in rows_of(as_torch(step, use_kineto=use_kineto)).items() if key[1] == "CPU"
    }
    opscope_compat.install()
    try:
        with torch.autograd.profiler.profile(use_cuda=True, use_kineto=use_kineto) as prof:
            step()
        rows = rows_of(prof)
        kernels = [
            kernel.name
            for event in prof.function_events
            if event.name == "aten::addmm"
            for kernel in event.kernels
        ]
    finally:
        opscope_compat.uninstall()
    assert kernels == ["ampere_sgemm_128x64_tn" if use_kineto else "aten::addmm"]
    assert rows["aten::convolution_backward", "CPU"].cuda_time_total > 0
    for key, row in expected.items():
        # The old profiler had whole microseconds.
        slack = rows["cudaLaunchKernel", "CPU"].count if use_kineto else 0
        assert rows[key].cuda_time_total == pytest.approx(row.device_time_total, abs=slack), key


def test_the_memory_columns_are_torchs(profiler):
    with gpu.allocating():
        step = training_step("cnn")
        ours, theirs = ours_and_torchs(lambda _: step(), profile_memory=True)
    assert_same(ours, theirs)
    for name in ("device_memory_usage", "self_device_memory_usage", "cpu_memory_usage"):
        mine, expected = (
            {key: getattr(row, name) for key, row in rows_of(prof).items()} for prof in (ours, theirs)
        )
        assert mine == expected
    assert "Self CUDA Mem" in ours.key_averages().table()


def test_a_devices_allocations_are_recorded_only_on_request(profiler, x):
    """CUDA's allocator, like this one, reports them whether or not anyone asked."""
    with gpu.allocating():
        ours, theirs = ours_and_torchs(lambda _: x @ x)
    assert not ours.events("allocation")
    assert_same(ours, theirs)


@pytest.mark.parametrize("kind", ["cnn", "transformer"])
def test_torchs_profiler_under_fast(kind):
    step = training_step(kind)
    theirs = recorded(torch.profiler.profile, lambda _: (step(), gpu.replay_graph("node", 2)))
    opscope_compat.install(fast=True)
    try:
        ours = recorded(torch.profiler.profile, lambda _: (step(), gpu.replay_graph("node", 2)))
        assert ours.profiler.result.trace.profiler == "native"
        assert_same(ours, theirs)  # rows from the columns, and then events
        assert_same(ours, theirs)  # rows from those events
    finally:
        opscope_compat.uninstall()


def test_devices_are_not_summed(profiler, tmp_path):
    kept = []
    with gpu.allocating(), opscope.profile(**EVERYTHING) as recording:
        for device, size in ((0, 1000), (1, 3000)):
            with gpu.using(device):
                kept.append(torch.empty(size, dtype=torch.uint8))
    for prof in (recording, opscope.load(recording.save(tmp_path / "saved.opscope"))):
        asked = ["cuda:0", "cuda:1", torch.device("cuda", 0), "cuda", None]
        assert [prof.memory(device).peak for device in asked] == [1000, 3000, 1000, 3000, 3000]
        assert "This is cuda:1, whose peak is the highest of cuda:0, cuda:1" in prof.memory().table()
        rows = json.loads(prof.report("memory", "json"))
        assert {row["device"]: row["peak"] for row in rows if row["peak"]} == {"cuda:0": 1000, "cuda:1": 3000}
        with pytest.raises(ValueError, match="no memory on cuda:2; it has some on cuda:0, cuda:1"):
            prof.memory("cuda:2")
