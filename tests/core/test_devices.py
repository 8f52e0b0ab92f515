"""The arithmetic of device time, on made-up traces. tests/gpu has the simulated GPU; one test here needs a real one."""

import pytest
import torch

import opscope
from opscope import EventKind
from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.records import Signature, Track
from opscope.trace.tables import Sightings
from opscope.trace.trace import Trace
from support import python


def profile_of(*spans, links=None):
    builder = TraceBuilder()
    for signature, start, end, device_us in spans:
        track = builder.tracks[Track(signature.device_type, 7)]
        row = (
            start * 1000,
            end * 1000,
            builder.signatures[signature],
            track,
            -1,
            0,
            False,
            -1,
            -1,
            device_us * 1000,
        )
        builder.spans.append(row)
    builder.links = links or {}
    return opscope.Profile(builder.build(TraceInfo(device="cuda")))


def device_times(prof):
    return {row.key: (row.device_time_total, row.self_device_time_total) for row in prof.key_averages()}


def test_kernels_count_for_the_ops_above_their_launch():
    kernel = Signature("gemm", EventKind.DEVICE, "kernel", device_type=1)
    prof = profile_of(
        *((kernel, 200, 230, 0), (kernel, 230, 235, 0)),
        *((Signature("linear"), 0, 100, 0), (Signature("mm"), 10, 50, 0), (Signature("mm"), 11, 49, 0)),
        links={0: 4, 1: 2},
    )
    assert device_times(prof) == {"linear": (35, 5), "mm": (30, 30), "gemm": (35, 35)}
    assert (
        prof.key_averages()
        .table()
        .endswith("Self CPU time total: 100.000us\nSelf CUDA time total: 35.000us\n")
    )
    product = prof.events()[1]
    assert [(kernel.name, kernel.duration) for kernel in product.kernels] == [("gemm", 30)]
    assert prof.events("device")[0].parent is product


def test_cuda_events_time_each_op_whole():
    outer, inner = (Signature(name, timed_by_events=True) for name in ("linear", "mm"))
    prof = profile_of((outer, 0, 100, 40), (inner, 10, 50, 30))
    assert device_times(prof) == {"linear": (40, 10), "mm": (30, 30)}
    assert prof.key_averages().table().endswith("Self CUDA time total: 40.000us\n")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("state", ["trace", "cuda_events"])
def test_on_a_gpu_against_torch(state, monkeypatch):
    monkeypatch.delenv("OPSCOPE_PROFILER", raising=False)
    model, batch = torch.nn.Linear(512, 512).cuda(), torch.randn(512, 512, device="cuda")

    def timed_rows(profile):
        with profile as prof:
            model(batch).sum().backward()
        return {
            (row.key, row.count)
            for row in prof.key_averages()
            if row.device_time_total > 0 and "mm" in row.key
        }

    model(batch).sum().backward()
    theirs = timed_rows(torch.autograd.profiler.profile(use_device="cuda", use_kineto=state == "trace"))
    assert timed_rows(opscope.profile(activities=["cpu", "cuda"], state=state)) == theirs


def test_memory_that_is_older_than_the_recording_stays_on_its_device():
    seen = {
        "time": [5, 5],
        "address": [64, 64],
        "bytes": [10, 30],
        "device_type": [1, 1],
        "device_index": [0, 1],
    }
    info = TraceInfo(record_shapes=True, profile_memory=True, with_stack=True, end_ns=10)
    prof = opscope.Profile(Trace(info=info, sightings=Sightings(seen)))
    assert [prof.memory(device).peak for device in ("cuda:0", "cuda:1", "cpu")] == [10, 30, 0]


@pytest.mark.slow
def test_check_says_what_it_ran_on(profiler):
    done = python("-m", "opscope", "check", CUDA_VISIBLE_DEVICES="")
    head, cpu, remark = done.stdout.splitlines()
    assert torch.__version__ in head
    assert f"{profiler} recorder" in cpu and cpu.endswith("same as torch.profiler")
    assert "only the CPU was checked" in remark
