"""What `with_lines` records, and the account that rests on it."""

import gc
import json
import os
import pickle
import queue
import sys
import threading
import time
from collections import deque

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import opscope
from opscope.analysis.account.segments import State
from opscope.analysis.account.steps import Steps
from opscope.analysis.account.timetable import Timetable
from opscope.trace.trace import concatenate
from opscope.utils import control_groups
from support import python, write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the sampler needs Linux"),
    pytest.mark.usefixtures("native", "one_thread"),
]


def here():
    """Return the part of a place that names the caller's line."""
    caller = sys._getframe(1)
    return f"({caller.f_lineno}): {caller.f_code.co_name}"


def row_at(prof, place):
    (row,) = (row for row in prof.lines() if row.where.endswith(place))
    return row


def compute(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: sum(range(999))  # fmt: skip  # noqa: E701


def causes(prof):
    return [finding.cause for finding in prof.explain() if finding.cause != "cpu_contention"]


@pytest.fixture(scope="module")
def training():
    """A profile in which each line has another state, and the places of those lines."""
    model = nn.Linear(256, 256)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    places = {}
    with opscope.profile(with_lines=True) as prof:
        for _ in range(16):
            loss, places["model"] = model(torch.ones(64, 256)).mean(), here()
            loss.backward()
            _, places["sleep"] = time.sleep(0.015), here()
            compute(0.015)
            optimizer.step()
    return prof, places


def test_each_op_has_its_running_line_and_a_backward_op_that_of_its_forward_op(training):
    prof, places = training
    frame = prof.to_pandas()
    for name, phase in (("aten::addmm", "forward"), ("aten::mm", "backward")):
        rows = frame[frame["name"] == name]
        assert [line.endswith(places["model"]) for line in set(rows["line"])] == [True]
        assert (set(rows["phase"]), list(rows["step"])) == ({phase}, list(range(16)))
    row = row_at(prof, places["model"])
    assert "aten::linear" in row.ops and row.modules == "Linear"
    assert prof.to_arrow()["line"].to_pylist() == list(frame["line"])


def test_waiting_is_not_python(training):
    prof, places = training
    sleep = row_at(prof, places["sleep"])
    assert sleep.waiting_us > 100_000 and sleep.python_us < sleep.waiting_us / 4
    assert sum(row.python_us for row in prof.lines() if row.where.endswith(": compute")) > 100_000
    where = {finding.cause: finding.where for finding in prof.explain()}
    assert where["waiting"].endswith(places["sleep"])


def test_the_parts_add_up_to_the_wall_time(training):
    prof, _ = training
    steps = Steps(Timetable(prof.trace))
    wall = steps.timetable.whole.total
    assert sum(part.total for part in steps.account.states.values()) == wall
    assert sum(part.total for part in steps.account.phases.values()) == wall
    assert sum(row.share for row in prof.lines() if not row.thread) == pytest.approx(1)
    for row in prof.lines():
        assert row.op_us + row.python_us + row.waiting_us + row.not_recorded_us == pytest.approx(row.wall_us)


def test_each_step_has_its_use_of_the_machine(training):
    prof, _ = training
    steps = prof.steps()[1:]
    assert 0.9 * 15 * 15_000 < sum(step.cpu_us for step in steps) < sum(step.wall_us for step in steps)
    assert all(
        step.resident_bytes > 50 << 20 and step.page_faults >= 0 <= step.core_wait_us for step in steps
    )
    (machine,) = prof.trace.info.context.machines
    assert machine.cores == len(os.sched_getaffinity(0))


def test_lines_survive_saving_pickling_and_joining(training, tmp_path):
    prof, _ = training
    loaded = opscope.load(prof.save(tmp_path / "a.opscope"))
    assert loaded.lines() == pickle.loads(pickle.dumps(prof)).lines() == prof.lines()
    assert str(loaded.explain()) == str(prof.explain())
    assert json.loads(prof.explain().to_json())["lines"][0] == json.loads(prof.report("line", "json"))[0]
    joined = concatenate([opscope.Trace(info=prof.trace.info), prof.trace])
    assert opscope.Profile(joined).lines() == prof.lines()


def test_lines_change_no_table():
    def rows(**options):
        with opscope.profile(**options) as prof:
            for _ in range(50):
                torch.ones(8, 8) @ torch.ones(8, 8)
        return [(row.key, row.count, row.input_shapes, row.stack) for row in prof.key_averages(True, 5)]

    assert rows(with_lines=True) == rows()


def test_short_python_between_ops_gets_its_own_line(profiler):
    """Each gap is much shorter than the time between two samples."""
    with opscope.profile(with_lines=True) as prof:
        for _ in range(600):
            torch.ones(8)
            compute(0.0005)
    lines = prof.lines()
    in_compute = sum(row.wall_us for row in lines if row.where.endswith(": compute"))
    assert in_compute > 0.7 * sum(row.wall_us for row in lines if not row.thread)


def test_a_stack_in_a_generator_keeps_its_callers():
    document = [{"loss": number / 3} for number in range(30_000)]
    with opscope.profile(with_lines=True) as prof:
        _, place = json.dumps([document] * 3, indent=1), here()
    assert row_at(prof, place).share > 0.8
    assert not [row for row in prof.lines() if "encoder" in row.where]


def test_another_thread_has_its_lines_and_is_named_when_it_is_waited_for():
    weight = torch.ones(8, requires_grad=True)
    batches = queue.Queue(1)

    def produce():
        for _ in range(12):
            compute(0.02)
            batches.put(torch.ones(8))
            batches.join()  # Otherwise the main thread also waits for the GIL, which is another cause.

    with opscope.profile(with_lines=True, all_threads=True) as prof:
        threading.Thread(target=produce).start()
        for _ in range(12):
            (batches.get() * weight).sum().backward()
            batches.task_done()
    assert any(row.where.endswith(": compute") and row.thread for row in prof.lines())
    (finding,) = (finding for finding in prof.explain() if finding.cause != "cpu_contention")
    assert finding.cause == "waiting" and finding.saving is None


@pytest.mark.parametrize("option", ["with_lines", "with_stack"])
def test_an_idle_server_has_no_findings(option):
    model = nn.Linear(8, 8)
    with opscope.profile(**{option: True}) as prof:
        for _ in range(8):
            time.sleep(0.03)
            with opscope.record_function("request"), torch.no_grad():
                model(torch.ones(8))
    assert causes(prof) == []
    assert prof.lines()[0].waiting_us > 100_000


def test_what_a_plain_profile_cannot_see_is_not_blamed_on_python():
    with opscope.profile() as prof:
        for _ in range(6):
            torch.ones(8)
            time.sleep(0.02)
            prof.step()
    assert causes(prof) == [] and prof.lines() == []
    assert "cannot say what happens" in str(prof.explain())
    assert Steps(Timetable(prof.trace)).account.states[State.NOT_RECORDED].total > 100e6


def test_the_autograd_engine_is_not_python():
    weight = torch.ones(1, requires_grad=True)
    losses = [sum(weight * number for number in range(800)) for _ in range(6)]
    with opscope.profile(with_stack=True) as prof:
        for loss in losses:
            loss.backward()
            prof.step()
    assert min(step.python_us / step.wall_us for step in prof.steps()) < 0.1


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(8)


def test_a_wait_for_data_says_what_the_workers_do():
    with opscope.profile(with_lines=True) as prof:
        for batch in DataLoader(Slow(), num_workers=1, multiprocessing_context="fork"):
            batch.sum()
    finding = next(finding for finding in prof.explain() if finding.cause == "data_loading")
    assert finding.where.endswith(": __getitem__") and "mostly waits" in finding.detail
    assert "num_workers=1." in finding.detail and "num_workers=1." not in finding.advice


def test_the_advice_never_offers_what_the_job_uses():
    def epoch():
        options = {"worker_init_fn": lambda _: time.sleep(0.1), "multiprocessing_context": "fork"}
        return DataLoader(torch.ones(3, 8), num_workers=1, persistent_workers=True, **options)

    with opscope.profile(with_lines=True) as prof:
        for _ in range(4):
            for batch in epoch():
                batch.sum()
    finding = next(finding for finding in prof.explain() if finding.cause == "worker_restart")
    assert "persistent_workers" not in finding.advice


@pytest.mark.slow
@pytest.mark.parametrize(("most", "expected"), [(None, ["memory_leak"]), (30, [])], ids=["leak", "cache"])
def test_a_leak_outside_torch_and_a_cache_that_fills(most, expected, tmp_path):
    script = f"""
        import collections, time, torch
        weight, kept = torch.ones(300, 300, requires_grad=True), collections.deque(maxlen={most})
        for _ in range(90):
            (weight @ weight @ weight).sum().backward()
            kept.append(b"x" * 1_500_000)
    """
    write(tmp_path, {"job.py": script})
    python("-m", "opscope", "run", "job.py", cwd=tmp_path, OMP_NUM_THREADS=1)
    assert [cause for cause in causes(opscope.load(tmp_path / "job.opscope")) if "leak" in cause] == expected


@pytest.mark.slow
def test_the_size_of_a_leak_that_first_fills_freed_memory(tmp_path):
    script = """
        import torch
        weight, kept = torch.ones(300, 300, requires_grad=True), []
        freed = [bytearray(50_000) for _ in range(3000)]
        top_of_the_heap = freed.pop()
        del freed
        for _ in range(60):
            (weight @ weight @ weight).sum().backward()
            kept.append([bytes(bytearray(32_000)) for _ in range(300)])
    """
    write(tmp_path, {"job.py": script})
    python("-m", "opscope", "run", "job.py", cwd=tmp_path, OMP_NUM_THREADS=1)
    findings = opscope.load(tmp_path / "job.opscope").explain()
    sizes = [finding.bytes_per_step for finding in findings if finding.cause == "memory_leak"]
    assert sizes == [pytest.approx(300 * 32_000, rel=0.1)]


def test_a_part_of_a_profile_has_only_its_own_lines():
    weight = torch.ones(300, 300, requires_grad=True)
    with opscope.profile(with_lines=True) as prof:
        for _ in range(12):
            with opscope.record_function("prepare"):
                torch.ones(8)
                compute(0.002)
            (weight @ weight @ weight).sum().backward()
    part = prof.within("prepare")
    assert "unused_graph" not in causes(part)
    assert sum(step.backward_us for step in part.steps()) == 0


def test_a_label_without_ops_gets_no_line_from_the_time_between_its_runs():
    with opscope.profile(with_lines=True) as prof:
        for _ in range(200):
            with opscope.record_function("inside"):
                end = time.thread_time() + 0.001
                while time.thread_time() < end: sum(range(999))  # fmt: skip  # noqa: E701
            compute(0.001)
    lines = prof.within("inside").lines()
    assert any("test_a_label_without_ops" in row.where for row in lines)
    assert sum(row.share for row in lines if row.where.endswith(": compute")) < 0.1


def test_work_that_is_done_once_is_not_part_of_the_periodic_work():
    with opscope.profile(with_lines=True) as prof:
        for step in range(24):
            torch.ones(8).sum()
            if step % 8 == 3:
                time.sleep(0.2)
            if step == 6:
                time.sleep(0.25)
            time.sleep(0.01)
            prof.step()
    (finding,) = (finding for finding in prof.explain() if finding.cause == "periodic_work")
    assert finding.detail.startswith("3 slow steps")


class SlowSamples(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(8)


def test_an_evaluation_that_waits_for_its_data_is_periodic_work():
    with opscope.profile(with_lines=True) as prof:
        for step in range(24):
            torch.ones(8).sum()
            time.sleep(0.01)
            for batch in DataLoader(SlowSamples()) if step % 8 == 3 else ():
                batch.sum()
            prof.step()
    assert "periodic_work" in causes(prof)


def test_inputs_that_are_sorted_by_size_do_not_grow_on_each_other():
    model = nn.Linear(256, 256)
    with opscope.profile(with_lines=True) as prof, torch.no_grad():
        for rows in range(100, 3100, 100):
            model(torch.ones(rows, 256))
            prof.step()
    assert "growing_steps" not in causes(prof)


@pytest.mark.parametrize(
    "rows_of", [iter, lambda batch: (batch[at] for at in range(32))], ids=["iter", "index"]
)
def test_a_loop_over_a_small_batch_is_named(rows_of):
    def loss_of(row):
        row = row.sin().cos().exp().tanh().sigmoid().log().abs().sqrt().neg().atan().sinh().cosh()
        return row.erf().expm1().log1p().rsqrt().asinh().square().sum()

    weight = torch.ones(32, 8, requires_grad=True)
    with opscope.profile(with_lines=True) as prof:
        for _ in range(20):
            sum(map(loss_of, rows_of(weight * 2))).backward()
    assert causes(prof) == ["tiny_ops"]


def test_a_rollout_is_not_periodic_work():
    policy = nn.Linear(64, 4)
    optimizer = torch.optim.SGD(policy.parameters())
    with opscope.profile(with_lines=True) as prof:
        for _ in range(5):
            with torch.no_grad():
                for _ in range(100):
                    torch.distributions.Categorical(logits=policy(torch.ones(64))).sample()
            for _ in range(6):
                policy(torch.ones(8, 64)).mean().backward()
                optimizer.step()
    assert "periodic_work" not in causes(prof)


def test_a_ring_that_was_full_before_the_recording_is_no_leak():
    recent = deque((torch.ones(64, 1024) for _ in range(50)), maxlen=50)
    gc.collect()
    with opscope.profile(profile_memory=True) as prof:
        for _ in range(12):
            recent.append(torch.ones(64, 1024))
            prof.step()
    assert "memory_leak" not in causes(prof)


def test_flops_are_estimated_without_shapes():
    left = torch.ones(128, 256)
    with opscope.profile(with_lines=True) as prof:
        for _ in range(800):
            left @ left.T
            prof.step()
    steps = Steps(Timetable(prof.trace))
    products = steps.run.holds(prof.trace.spans.start[steps.timetable.named("aten::mm")]).sum()
    exact = products * 2 * 128 * 256 * 128 / steps.run.total
    estimated = float(prof.explain().run.partition("about ")[2].partition(" G")[0])
    assert exact / 3 < estimated < exact * 3  # One preempted op among those sampled shifts the estimate.


def test_a_product_that_a_selective_checkpoint_keeps_is_counted_once():
    block = nn.Sequential(nn.Linear(64, 64, bias=False), nn.ReLU())

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = block

        def forward(self, x):
            def keep():
                return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])

            return checkpoint(self.block, x, use_reentrant=False, context_fn=keep)

    net, x = Net(), torch.randn(32, 64, requires_grad=True) * 1
    with FlopCounterMode(display=False) as counter:
        net(x).sum().backward(retain_graph=True)
    with opscope.profile(with_stack=True, with_flops=True) as prof:
        net(x).sum().backward()
    assert prof.modules()[0].flops == counter.get_total_flops()


def test_the_sampler_leaves_no_thread_and_holds_no_descriptor():
    def threads():
        return set(os.listdir("/proc/self/task"))

    with opscope.profile(with_lines=True):
        pass
    before = threads()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    with opscope.profile(with_lines=True):
        time.sleep(0.02)
        os.close(writing)
        assert os.read(reading, 1) == b""
        (sampler,) = threads() - before
    os.close(reading)
    deadline = time.monotonic() + 5  # The kernel lists a thread for a moment after it was joined.
    while sampler in threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sampler not in threads()


def test_the_tightest_cpu_quota_counts(monkeypatch):
    files = {
        "/proc/self/cgroup": "4:cpu,cpuacct:/old\n0::/pod/job\n",
        "/sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
        "/sys/fs/cgroup/pod/cpu.max": "250000 100000\n",
        "/sys/fs/cgroup/cpu/old/cpu.cfs_quota_us": "-1\n",
        "/sys/fs/cgroup/cpu/old/cpu.cfs_period_us": "100000\n",
    }
    monkeypatch.setattr(control_groups, "text_of", lambda path: files.get(str(path), ""))
    assert control_groups.cpu_quota() == 2.5
    files["/sys/fs/cgroup/cpu/old/cpu.cfs_quota_us"] = "50000\n"
    assert control_groups.cpu_quota() == 0.5


def test_a_thread_for_each_request_counts_as_one_thread(native, one_thread):
    def prepare():
        end = time.perf_counter() + 0.03
        while time.perf_counter() < end:
            pass

    def serve():
        prepare()
        torch.ones(8).exp()

    with opscope.profile(with_lines=True, all_threads=True) as prof:
        for _ in range(20):
            thread = threading.Thread(target=serve)
            thread.start()
            thread.join()
    top = prof.lines()[0]
    assert top.where.endswith(": prepare") and not top.thread
    assert len(prof.steps()) >= 15
    assert sum(line.share for line in prof.lines() if line.where.endswith(": prepare")) <= 1


def test_the_time_after_max_events_is_blamed_on_nothing():
    limited = opscope.profile(with_lines=True, max_events=2000)
    with pytest.warns(opscope.ProfilerWarning, match="max_events"), limited as prof:
        weight = torch.ones(128, 128)
        for _ in range(8000):
            weight @ weight
    info = prof.trace.info
    assert 1000 * sum(line.wall_us for line in prof.lines()) <= prof.trace.spans.end.max() - info.start_ns
    assert "python" not in [finding.cause for finding in prof.explain()]
