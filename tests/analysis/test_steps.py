import json
import pickle
import time

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import opscope
from opscope.analysis.account.intervals import Intervals
from support import SAMPLES

PARTS = ("data", "forward", "backward", "optimizer", "communication", "compile", "python")
PAIRS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


def loaded(tmp_path, *events):
    """Each is a name, a start and a length in milliseconds, and perhaps more members."""
    listed = [
        {
            "ph": "X",
            "cat": "cpu_op",
            "pid": 1,
            "tid": 1,
            "name": name,
            "ts": 1000 * start,
            "dur": 1000 * length,
        }
        | (more[0] if more else {})
        for name, start, length, *more in events
    ]
    (tmp_path / "a.json").write_text(json.dumps(listed))
    return opscope.load(tmp_path / "a.json")


LABEL = {"cat": "user_annotation"}


@settings(derandomize=True, deadline=None, max_examples=200)
@given(PAIRS, PAIRS)
def test_intervals_behave_as_sets_of_moments(first, second):
    def moments(pairs):
        return {moment for start, end in pairs for moment in range(start, end)}

    a, b = Intervals.of(first), Intervals.of(second)
    for ours, expected in [
        (a | b, moments(first) | moments(second)),
        (a & b, moments(first) & moments(second)),
        (a - b, moments(first) - moments(second)),
    ]:
        assert set(np.flatnonzero(ours.holds(np.arange(32)))) == expected
        assert ours.before(np.arange(32)).tolist() == [
            sum(one < time for one in expected) for time in range(32)
        ]


def test_each_moment_of_a_step_has_one_part(tmp_path):
    prof = loaded(
        tmp_path,
        ("ProfilerStep#4", 0, 100, LABEL),
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 10, LABEL),
        ("aten::stack", 5, 3),
        ("torch.compile", 10, 7, LABEL),
        ("Optimizer.step#LBFGS.step", 20, 60, LABEL),  # with a closure
        ("aten::mm", 20, 11),
        ("autograd::engine::evaluate_function: MmBackward0", 40, 20),
        ("aten::mm", 40, 15),
        ("gloo:all_reduce", 50, 19, LABEL | {"tid": 2}),
    )
    (step,) = prof.steps()
    assert [getattr(step, f"{part}_us") / 1000 for part in PARTS] == [10, 11, 15, 11, 14, 7, 32]
    assert (step.step, step.wall_us) == (4, 100_000)


def test_start_up_outliers_and_a_last_stub_are_set_apart(tmp_path):
    lengths, events, now = [90, 30, 10, 10, 10, 80, 10, 11, 10, 10], [], 0
    for number, length in enumerate(lengths):
        events += [(f"ProfilerStep#{number}", now, length, LABEL), ("aten::mm", now, 5)]
        now += length
    prof = loaded(tmp_path, *events, ("ProfilerStep#10", now, 1, LABEL))
    kinds = {step.step: step.kind for step in prof.steps() if not step.is_counted}
    assert kinds == {0: "start-up", 1: "start-up", 5: "outlier", 10: "incomplete"}
    assert "7 of 11 steps are counted, with a median of 10.000ms" in prof.report("step")
    assert "8 more rows" in prof.report("step", row_limit=3)
    assert pickle.loads(pickle.dumps(prof.steps())).table() == prof.steps().table()


def train(optimizers, backward_for_each):
    models = [nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Tanh())]
    each = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models[:optimizers]]

    def step():
        for model, optimizer in zip(models, each, strict=False):
            if backward_for_each or optimizer is each[0]:
                model(torch.ones(4)).sum().backward()
            optimizer.step()

    return step


def labelled():
    with opscope.record_function("request"):
        time.sleep(0.001)


def inferring():
    x = torch.ones(4, 4)
    for _ in range(4):
        x = (x @ x).relu()
    x.sum().item()


@pytest.mark.parametrize(
    ("make", "marker"),
    [
        (lambda: train(1, False), "optimizer"),
        (lambda: train(2, False), "optimizer"),
        (lambda: train(2, True), "optimizer"),
        (lambda: labelled, "one request"),
        (lambda: inferring, "one aten::ones"),
    ],
)
def test_steps_are_found_without_step_labels(make, marker, profiler):
    step = make()
    with opscope.profile() as prof:
        for _ in range(7):
            step()
    assert len(prof.steps()) == 7
    assert marker in prof.steps().table()
    for one in prof.steps():
        assert sum(getattr(one, f"{part}_us") for part in PARTS) == pytest.approx(one.wall_us)


def test_python_functions_and_within(profiler):
    def nap(seconds):
        time.sleep(seconds)

    with opscope.profile(with_stack=True) as prof:
        for _ in range(3):
            with opscope.record_function("inner"):
                nap(0.01)
                torch.ones(1)
            nap(0.03)
            torch.zeros(1)
    for part, calls, seconds in ((prof, 6, 0.12), (prof.within("in*"), 3, 0.03)):
        first = json.loads(part.report("python", "json"))[0]
        assert (first["function"].rpartition(" ")[2], first["calls"]) == ("nap", calls)
        assert seconds <= first["self_us"] / 1e6 <= sum(step.wall_us for step in part.steps()) / 1e6
    assert "aten::zeros" not in prof.within("inner").report()
    assert [step.wall_us for step in prof.within("inner").steps()] == pytest.approx(
        [event.cpu_time_total for event in prof.events("label")]
    )
    with pytest.raises(opscope.ProfilerError, match="no label or op named 'outer'"):
        prof.within("outer")


def test_a_devices_times_are_unions_and_its_idle_time_has_causes(tmp_path):
    def launched(name, at, start, length, stream=7, category="kernel"):
        ids = {"correlation": at + 1, "External id": at + 1}
        return [
            ("aten::mm", at, 0.2, {"args": {"External id": at + 1, "Input Dims": [[100, 100], [100, 100]]}}),
            ("cudaLaunchKernel", at, 0.1, {"cat": "cuda_runtime", "args": ids}),
            (name, start, length, {"cat": category, "pid": 0, "tid": stream, "args": ids}),
        ]

    prof = loaded(
        tmp_path,
        *launched("sgemm", 0, 1, 10),
        *launched("ncclDevKernel_AllReduce", 1, 6, 10, stream=8),
        *launched("Memcpy HtoD", 2, 18, 2, category="gpu_memcpy"),
        ("enumerate(DataLoader)#next", 3, 27, LABEL),
        *launched("sgemm", 30, 30, 10),
    )
    (device,) = json.loads(prof.report("device", "json"))
    times = {
        "span": 39,
        "busy": 27,
        "idle": 12,
        "compute": 20,
        "communication": 10,
        "exposed_communication": 5,
    }
    assert {name: device[f"{name}_us"] / 1000 for name in times} == times
    idle = {row["cause"]: row["idle_us"] for row in json.loads(prof.report("idle", "json"))}
    assert idle == {"data_loading": 10_000, "queued": 2000}
    kernel = json.loads(prof.report("kernel", "json"))[0]
    assert (kernel["kernel_class"], kernel["op"], kernel["flops_per_second"]) == (
        "matrix product",
        "aten::mm",
        2e8,
    )


@pytest.mark.skipif(not (SAMPLES / "gpu-traces").is_dir(), reason="there are no sample GPU traces")
def test_a_real_ranks_device():
    (device,) = opscope.load(SAMPLES / "gpu-traces/cuda-ddp-rank0.json.gz").devices()
    assert (device.span_us, device.idle_us, device.compute_us) == (1_222_847, 675_191, 210_320)
    assert (device.communication_us, device.exposed_communication_us) == (396_199, 336_983)


@pytest.mark.skipif(not (SAMPLES / "gpu-traces").is_dir(), reason="there are no sample GPU traces")
def test_holistic_trace_analysis_agrees():
    analysis = pytest.importorskip("hta.trace_analysis")
    path = SAMPLES / "gpu-traces/cuda-ddp-rank0.json.gz"
    theirs = analysis.TraceAnalysis(
        trace_files={0: str(path)}, trace_dir=str(path.parent), include_last_profiler_step=True
    )
    (device,) = opscope.load(path).devices()
    idle = theirs.get_temporal_breakdown(visualize=False)["idle_time_pctg"][0]
    overlap = theirs.get_comm_comp_overlap(visualize=False)["comp_comm_overlap_pctg"][0]
    assert idle == round(100 * device.idle_us / device.span_us, 2) == 55.21
    assert overlap == round(100 - 100 * device.exposed_communication_us / device.communication_us, 2) == 14.95


@pytest.mark.parametrize("options", [{"with_stack": True}, {"with_lines": True}])
def test_results_do_not_depend_on_the_size_of_the_blocks(options, monkeypatch, tmp_path):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    optimizer = torch.optim.Adam(model.parameters())
    with opscope.profile(profile_memory=True, **options) as prof:
        for _ in range(5):
            model(torch.ones(4, 8)).sum().backward()
            optimizer.step()
    path = prof.save(tmp_path / "a.opscope")
    reports = ["op", "step", "line", *(["python"] if "with_stack" in options else [])]

    def results():
        return [opscope.load(path).report(name, "json") for name in reports]

    in_one_block = results()
    for constant in (
        "analysis.account.intervals._LONG",
        "analysis.account.segments._SEGMENTS_AT_ONCE",
        "analysis.account.timetable._ROWS_AT_ONCE",
        "trace.tree._ROWS_AT_ONCE",
    ):
        monkeypatch.setattr(f"opscope.{constant}", 7)
    assert results() == in_one_block
