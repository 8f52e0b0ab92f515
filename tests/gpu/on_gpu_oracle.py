"""Both recorders against torch.profiler."""

import threading

import pytest
import torch
from torch._C._profiler import _ExperimentalConfig
from torch.profiler import ProfilerActivity, record_function

import opscope
from gpu_support import BOTH, assert_same, kernel_causes, ours_and_torchs, recorded, rows_of, training_step
from simulated_gpu import gpu

pytestmark = pytest.mark.usefixtures("profiler")
models = pytest.mark.parametrize("kind", ["cnn", "transformer"])
EVERYTHING = {"record_shapes": True, "profile_memory": True, "with_flops": True}


@models
@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["default", "everything"])
def test_training(kind, options, profiler):
    step = training_step(kind)
    ours, theirs = ours_and_torchs(lambda _: (step(), step()), **options)
    assert ours.trace.profiler == profiler
    assert_same(ours, theirs)
    totals = [float(prof.key_averages().table(time_unit="us").split()[-1][:-2]) for prof in (ours, theirs)]
    assert totals[0] == pytest.approx(totals[1], rel=0.002)


@models
def test_backward_on_a_thread_of_its_own(kind):
    step = training_step(kind, backward=gpu.on_worker)
    ours, theirs = ours_and_torchs(lambda _: (step(), step()))
    assert_same(ours, theirs)
    assert len({event.thread for event in ours.events("op")}) == 3


@models
def test_all_threads(kind):
    steps = [training_step(kind) for _ in range(3)]

    def on_stream(number):
        with gpu.using(number % 2, stream=20 + number):
            steps[number]()

    def work(_):
        threads = [threading.Thread(target=on_stream, args=[number]) for number in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        torch.cuda.synchronize(1)

    ours = recorded(opscope.profile, work, all_threads=True)
    theirs = recorded(
        torch.profiler.profile, work, experimental_config=_ExperimentalConfig(profile_all_threads=True)
    )
    for key in [key for key in rows_of(theirs) if key[0] != "cudaDeviceSynchronize"]:
        mine, expected = rows_of(ours)[key], rows_of(theirs)[key]
        assert mine.count == expected.count
        if key[1] == "CPU" or not mine.is_user_annotation:
            assert mine.device_time_total == pytest.approx(expected.device_time_total, rel=0.01)


@models
def test_each_cycle_of_a_schedule(kind):
    step, cycles = training_step(kind), []

    def work(prof):
        for _ in range(8):
            step()
            prof.step()

    class Kept:
        def __init__(self, prof):
            events, rows = prof.events(), prof.key_averages()
            self.events, self.key_averages = lambda: events, lambda: rows

    schedule = torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=2)
    ours_and_torchs(work, schedule=schedule, on_trace_ready=lambda prof: cycles.append(Kept(prof)))
    assert len(cycles) == 4
    assert_same(cycles[0], cycles[2])
    assert_same(cycles[1], cycles[3])


@models
def test_graph_replays_and_launches_outside_ops(kind):
    step = training_step(kind)

    def work(_):
        gpu.replay_graph("bare_node", 3)
        with record_function("replay"):
            gpu.replay_graph("node", 5)
            step()
            gpu.launch_by_driver("triton_kernel")

    ours, theirs = ours_and_torchs(work)
    assert_same(ours, theirs)
    assert (
        kernel_causes(ours).items() >= {"node": "cudaGraphLaunch", "triton_kernel": "cuLaunchKernel"}.items()
    )
    first, second = (event for event in ours.events() if event.name == "cudaGraphLaunch")
    assert (first.parent, second.parent.name) == (None, "replay")
    assert [kernel.name for kernel in second.kernels] == ["node"] * 5


def test_collectives_and_synchronizations(x):
    def work(_):
        with gpu.using(stream=20):
            gpu.all_reduce(1024)
        (x @ x).sum().item()

    ours, theirs = ours_and_torchs(work)
    assert_same(ours, theirs)
    ours, theirs = ours_and_torchs(
        work, experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True)
    )
    assert {"Stream Sync", "Context Sync"} < {key for key, _ in rows_of(ours)}
    assert {key: row.count for key, row in rows_of(ours).items()} == {
        key: row.count for key, row in rows_of(theirs).items()
    }


def test_the_device_alone():
    step = training_step("cnn")
    ours, theirs = ours_and_torchs(lambda _: step(), activities=[ProfilerActivity.CUDA])
    assert_same(ours, theirs)
    assert not any(event.name.startswith("aten::") for event in ours.events())


@pytest.mark.parametrize("paused", [BOTH, BOTH[1:]], ids=["both", "device"])
def test_pausing(paused, x):
    def work(prof):
        x @ x
        prof.toggle_collection_dynamic(False, paused)
        x + x
        prof.toggle_collection_dynamic(True, paused)
        x.sum()

    assert_same(*ours_and_torchs(work))


def test_the_two_counters_of_ids_overlap(x):
    """Whatever id an op has, some launch outside any op has it too."""
    with opscope.profile() as prof:
        x @ x
    first_op = 2**30 if prof.trace.profiler == "native" else 1
    gpu.cupti.gpu_set_last_correlation(first_op - 1)
    with opscope.profile() as prof:
        for _ in range(60_000):
            gpu.cupti.gpu_synchronize_stream()
        x @ x
    rows = rows_of(prof)
    assert rows["aten::mm", "CPU"].self_device_time_total == pytest.approx(0.9, rel=0.01)
    assert rows["cudaStreamSynchronize", "CPU"].device_time_total == 0


@models
def test_kernels_reach_their_modules_forward_and_backward(kind):
    step = training_step(kind, backward=gpu.on_worker)
    prof = recorded(opscope.profile, lambda _: step(), with_stack=True)
    name, inner = ("5", "Linear") if kind == "cnn" else ("layers.1.linear2", "Linear")
    row = next(row for row in prof.modules() if row.name == name)
    kernels = [event for event in prof.events("device") if event.module and event.module.path == name]
    assert sorted(kernel.name for kernel in kernels) == [
        *("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_tn", "reduce_kernel")
    ]
    assert (row.cls_name, row.device_time) == (inner, pytest.approx(0.9 + 0.9 + 1.1 + 0.7, rel=0.01))


def test_a_replayed_graph_counts_for_its_module():
    class Graphed(torch.nn.Module):
        def forward(self):
            gpu.replay_graph("node", 4)

    model = Graphed()
    prof = recorded(opscope.profile, lambda _: model(), with_stack=True)
    assert prof.modules()[0].device_time == pytest.approx(4, rel=0.01)
    assert prof.events("device")[0].module.cls_name == "Graphed"


def test_ops_and_kernels_are_on_one_clock(x):
    """Launches sit at the very end of their ops here, so a drift of a microsecond would show."""
    with opscope.profile() as prof:
        for _ in range(10):
            x @ x
            threading.Event().wait(0.1)
    for kernel in prof.events("device"):
        assert kernel.launch.cpu_parent is kernel.caused_by
        assert kernel.launch.end_ns <= kernel.start_ns < kernel.end_ns <= prof.trace.info.end_ns
    assert len(prof.events("device")) == 10


def test_work_in_flight_on_another_device_is_waited_for():
    with opscope.profile() as prof, gpu.using(1):
        gpu.launch("slow", 50_000_000)
    assert [(event.name, event.device_index) for event in prof.events("device")] == [("slow", 1)]


def test_the_tracers_overhead_is_no_op(x):
    with opscope.profile(with_stack=True) as prof:
        gpu.cupti.gpu_report_overhead()
        x @ x
    assert [event.name for event in prof.events("other")] == ["Activity Buffer Request"]
    assert {event.device_resource_id for event in prof.events("op")} == {threading.get_native_id()}
