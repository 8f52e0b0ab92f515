"""Models for the simulated GPU, and its oracle: torch.profiler's reading of the same work."""

import json
from collections import Counter

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerActivity, record_function

import opscope

BOTH = [ProfilerActivity.CPU, ProfilerActivity.CUDA]


def training_step(kind, backward=lambda run: run()):
    torch.manual_seed(0)
    if kind == "cnn":
        layers = [
            nn.Conv2d(3, 8, 3),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Conv2d(8, 8, 3),
            nn.Flatten(),
            nn.Linear(128, 4),
        ]
        model, batch = nn.Sequential(*layers), torch.randn(4, 3, 8, 8)
    else:
        model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, 0, batch_first=True), 2)
        batch = torch.randn(2, 4, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step():
        optimizer.zero_grad()
        with record_function("forward"):
            loss = model(batch.to("cuda")).sum()
        backward(loss.backward)
        optimizer.step()
        loss.item()

    step()
    return step


def recorded(make, work, **options):
    with make(**{"activities": BOTH} | options) as prof:
        work(prof)
    return prof


def ours_and_torchs(work, **options):
    return recorded(opscope.profile, work, **options), recorded(torch.profiler.profile, work, **options)


def rows_of(prof):
    return {(row.key, row.device_type.name): row for row in prof.key_averages()}


def device_figures(prof):
    """A label's span on the device is left out: it includes the gaps between kernels, which differ by the run."""
    return {
        (*key, figure): getattr(row, figure)
        for key, row in rows_of(prof).items()
        for figure in ("device_time_total", "self_device_time_total")
        if key[1] == "CPU" or not row.is_user_annotation
        # It launches nothing, but torch gives it an op's kernels when their two kinds of id happen to be equal.
        if key[0] != "cudaDeviceSynchronize"
    }


def attribution(prof):
    on_cpu = [event for event in prof.events() if event.device_type.name == "CPU"]
    return Counter(
        (
            event.cpu_parent and event.cpu_parent.name,
            event.name,
            *((one.name, one.device) for one in event.kernels),
        )
        for event in on_cpu
        if not event.name.startswith("cu")
    ) + Counter((event.cpu_parent and event.cpu_parent.name, event.name) for event in on_cpu)


def assert_same(ours, theirs):
    assert {key: row.count for key, row in rows_of(ours).items()} == {
        key: row.count for key, row in rows_of(theirs).items()
    }
    # Each profiler rounds each kernel's two ends to nanoseconds, and the shortest kernel takes 256.
    assert device_figures(ours) == pytest.approx(device_figures(theirs), rel=0.01, abs=0.002)
    assert sum(device_figures(ours).values()) > 0
    assert not any(row.device_time_total for row in ours.key_averages() if row.key == "cudaDeviceSynchronize")
    assert attribution(ours) == attribution(theirs)


def exported(prof, path):
    prof.export_chrome_trace(str(path))
    return json.loads(path.read_text())


def kernel_causes(prof):
    kernels = [event for event in prof.events("device") if not event.is_user_annotation]
    return {event.name: event.caused_by and event.caused_by.name for event in kernels}
