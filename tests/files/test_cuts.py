"""A part of a profile has the same step numbers and the same memory as the whole."""

import json
import time

import numpy as np
import pytest
import torch

import opscope
from opscope.analysis.account.steps import Steps
from opscope.analysis.charts.flame import flames_of
from opscope.cli import main


@pytest.fixture(scope="module")
def training():
    model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 8))
    optimizer = torch.optim.Adam(model.parameters())
    with opscope.profile(profile_memory=True, record_shapes=True, with_stack=True) as prof:
        for _ in range(12):
            with opscope.record_function("forward"):
                loss = model(torch.ones(256, 64)).sum()
            with opscope.record_function("backward"):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return prof


def test_a_cut_keeps_the_numbers_of_the_steps(training, tmp_path, capsys):
    path = str(training.save(tmp_path / "job.opscope"))
    steps = training.steps()
    by_time = f"{steps[4].start_us + 1:.0f}us:{steps[7].start_us - 1:.0f}us"
    for option, value, numbers in (
        ("--steps", "9:11", [9, 10]),
        ("--steps", "5:6", [5]),
        ("--time", by_time, [4, 5, 6]),
    ):
        assert main(["report", path, option, value, "--by", "step", "--format", "json"]) == 0
        assert [row["step"] for row in json.loads(capsys.readouterr().out)] == numbers


@pytest.mark.parametrize("label", ["forward", "backward"])
def test_the_memory_within_a_label_is_that_of_the_whole_at_those_times(training, label, tmp_path):
    part = opscope.load(training.within(label).save(tmp_path / "part.opscope"))
    time_us, by_role = training.memory().timeline()
    totals = sum(by_role.values())
    windows = (np.array(part.trace.info.windows) - training.trace.info.start_ns) / 1000
    peak = max(
        totals[time_us.searchsorted(start, "right") - 1 : time_us.searchsorted(end, "right")].max()
        for start, end in windows
    )
    assert part.memory().peak == peak
    assert part.memory().peak_by_role()["parameter"] == training.memory().peak_by_role()["parameter"]


@pytest.mark.parametrize("option", ["with_stack", "with_lines"])
def test_each_flame_graph_within_a_label_has_the_time_of_the_label(option):
    with opscope.profile(**{option: True}) as prof:
        for _ in range(5):
            with opscope.record_function("inside"):
                time.sleep(0.02)
            time.sleep(0.05)
    flames = flames_of(Steps.of(prof.within("inside").trace))
    label_us = flames.pop("Labels and ops").totals_us()[1]
    assert [flame.totals_us()[1] for flame in flames.values()] == [pytest.approx(label_us, rel=0.3)]
