"""A part of a profile has the same step numbers and the same memory as the whole."""

import json
import mmap
import threading
import time

import numpy as np
import pytest
import torch

import opscope
from opscope.analysis.account.steps import Steps
from opscope.analysis.charts.flame import flames_of
from opscope.cli import main
from opscope.cli.cuts import Cut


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


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(999))  # fmt: skip  # noqa: E701


@pytest.fixture(scope="module")
def with_other_threads():
    """One other thread runs an op now and then, and one is idle. The main thread's last work has no ops."""
    done = threading.Event()

    def watch():
        while not done.wait(0.02):
            torch.ones(4).sum()

    weight = torch.ones(256, 256, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0)
    threads = [threading.Thread(target=target) for target in (watch, done.wait)]
    with opscope.profile(with_lines=True, all_threads=True) as prof:
        for thread in threads:
            thread.start()
        time.sleep(0.1)
        for _ in range(40):
            loss = (weight @ weight).relu().sum()
            loss.backward()
            optimizer.step()
        with opscope.record_function("export"):
            compute(0.5)
        done.set()
    return prof, threads[1].native_id


@pytest.mark.usefixtures("native")
def test_a_part_without_steps_keeps_its_main_thread(with_other_threads):
    prof, _ = with_other_threads
    export = prof.within("export")
    start, end = ((time_ns - prof.trace.info.start_ns) / 1e9 for time_ns in export.trace.info.windows[0])
    for part in (export, opscope.Profile(Cut(time=(start, end)).of(prof.trace))):
        largest = part.lines()[0]
        assert largest.where.endswith(": compute") and not largest.thread
        assert not {"waiting", "busy_thread"} & {finding.cause for finding in part.explain()}


@pytest.mark.usefixtures("native")
def test_an_idle_thread_stays_idle_within_a_short_op(with_other_threads):
    prof, idle = with_other_threads
    assert str(idle) not in [row.thread for row in prof.within("aten::relu").lines()]


@pytest.mark.usefixtures("native")
def test_an_op_keeps_its_phase_and_its_line(with_other_threads, tmp_path):
    prof, _ = with_other_threads
    for op, phase in (("aten::threshold_backward", "backward_us"), ("Optimizer.step*", "optimizer_us")):
        steps = opscope.load(prof.within(op).save(tmp_path / "part.opscope")).steps()
        assert sum(getattr(step, phase) for step in steps) > 0.99 * sum(step.wall_us for step in steps)
    forward, backward = (
        next(row.where for row in prof.within(op).lines() if not row.thread)
        for op in ("aten::relu", "aten::threshold_backward")
    )
    assert backward == forward


@pytest.mark.usefixtures("native")
def test_a_part_has_its_own_resident_memory_and_whole_runs():
    with opscope.profile(with_lines=True) as prof:
        with opscope.record_function("small"):
            torch.ones(8).sum()
            time.sleep(0.05)
        with opscope.record_function("large"):
            kept = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE)  # malloc might reuse resident pages
            np.frombuffer(kept, np.uint8)[:] = 1
            time.sleep(0.2)
        kept.close()
        time.sleep(0.2)
        with opscope.record_function("small"):
            time.sleep(0.05)
    small, large = (Steps.of(prof.within(label).trace) for label in ("small", "large"))
    small_peak, large_peak = (
        steps.usage.peak_resident_bytes(steps.timetable.whole) for steps in (small, large)
    )
    assert large_peak - small_peak > 100e6
    assert "incomplete" not in small.kinds
