"""Each of these works or raises a clear error."""

import cProfile
import gc
import pstats
import sys
import threading
import time

import pytest
import torch

import opscope
from support import run_code, torch_is_at_least

pytestmark = pytest.mark.usefixtures("profiler")


def counts(prof):
    return {row.key: row.count for row in prof.key_averages()}


def in_thread(function):
    errors = []

    def run():
        try:
            function()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return errors


@pytest.fixture
def all_threads(profiler):
    if profiler == "kineto" and not torch_is_at_least("2.8"):
        with pytest.raises(opscope.ProfilerError, match="needs the native recorder"):
            opscope.profile(all_threads=True).start()
        pytest.skip("this torch cannot record all threads")


def test_an_exception_leaves_a_readable_profile(x):
    with pytest.raises(RuntimeError, match="shapes"), opscope.profile(with_stack=True) as prof:
        x @ x
        x @ torch.ones(3, 3)
    assert counts(prof)["aten::mm"] == 2


@pytest.mark.parametrize("outer", [opscope.profile, torch.profiler.profile])
def test_ours_inside_another_is_refused_and_harms_nothing(outer, x):
    with outer() as prof:
        with pytest.raises(opscope.ProfilerError, match="cannot be nested"), opscope.profile():
            pass
        x @ x
    assert counts(prof)["aten::mm"] == 1


@pytest.mark.slow
def test_torchs_inside_ours(profiler):
    # In a new process, since torch's collector may stay wedged after a refused start.
    done = run_code("""
        import torch, opscope
        try:
            with opscope.profile() as prof:
                try:
                    with torch.profiler.profile():
                        pass
                except RuntimeError as error:
                    print("refused:", error)
                torch.ones(2).neg()
            print([event.name for event in prof.events()][-1])
        except opscope.ProfilerError as error:
            print(error)
    """)
    assert done.stdout.endswith("aten::neg\n") or (
        profiler == "kineto" and "started inside this one" in done.stdout
    )


def test_stop_after_the_starting_thread_ended(native, x):
    prof = opscope.profile(with_stack=True)
    assert in_thread(lambda: (prof.start(), x @ x)) == []
    prof.stop()
    assert counts(prof)["aten::mm"] == 1


def test_other_threads_are_left_out_by_default(x):
    with opscope.profile() as prof:
        in_thread(lambda: x @ x)
    assert counts(prof) == {}


def test_threads_that_start_and_end_inside(all_threads, profiler, x):
    def work():
        x @ x

    with opscope.profile(all_threads=True, profile_memory=True, with_stack=True) as prof:
        for _ in range(3):
            in_thread(work)
    products = [event for event in prof.events() if event.name == "aten::mm"]
    assert len({event.thread for event in products}) == 3
    if profiler == "native":
        assert [(event.cpu_memory_usage, event.stack[0].split()[-1]) for event in products] == [
            (256, "work")
        ] * 3


@pytest.mark.slow
def test_threads_that_keep_going_across_stops(native):
    finished = threading.Event()
    hooks = []

    def work():
        layer = torch.nn.Linear(8, 8)
        while not finished.is_set():
            with opscope.record_function("worker"):
                layer(torch.ones(2, 8)).sum().backward()
        hooks.append(sys.getprofile())

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        seen = 0
        for _ in range(40):
            with opscope.profile(
                all_threads=True, with_flops=True, profile_memory=True, with_stack=True
            ) as prof:
                time.sleep(0.005)
            assert all(event.cpu_time_total >= 0 for event in prof.events())
            seen += counts(prof).get("aten::addmm", 0)
    finally:
        finished.set()
        for thread in threads:
            thread.join()
    assert seen > 0
    assert hooks == [None] * 3


def test_ranges_left_open_or_begun_before(x):
    before, left_open = torch.profiler.record_function("before"), torch.profiler.record_function("open")
    before.__enter__()
    with opscope.profile() as first:
        before.__exit__(None, None, None)
        left_open.__enter__()
        x @ x
    with opscope.profile() as second:
        x + x
        if first.trace.profiler == "native":  # torch's collector would write into memory that it has freed
            left_open.__exit__(None, None, None)
        else:
            test_ranges_left_open_or_begun_before.never_ended = left_open
    if first.trace.profiler == "native" or torch_is_at_least("2.13"):  # an older collector drops it
        assert first.events()[0].name == "open"
        assert first.events()[0].cpu_children[0].name == "aten::matmul"
    assert list(counts(second)) == ["aten::add"]


def test_a_range_ended_on_another_thread_is_async(x):
    label = torch.profiler.record_function("handed over")
    with opscope.profile() as prof:
        label.__enter__()
        x @ x
        in_thread(lambda: label.__exit__(None, None, None))
    handed, product = prof.events()[:2]
    assert product.cpu_time_total <= handed.cpu_time_total
    if prof.trace.profiler == "native":
        assert (handed.is_async, handed.self_cpu_time_total, product.cpu_parent) == (True, 0, None)


def test_ranges_that_end_out_of_order(x):
    first, second = opscope.record_function("first"), opscope.record_function("second")
    with opscope.profile() as prof:
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        x + x
        second.__exit__(None, None, None)
    assert [event.cpu_parent and event.cpu_parent.name for event in prof.events()] == [None, None, "second"]


@pytest.mark.slow
def test_forked_workers_stop_recording():
    done = run_code("""
        import resource, sys, torch, opscope

        class Busy(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                x, before = torch.ones(1), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                for _ in range(150_000):
                    x.t()
                return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, sys.getprofile() is None

        with opscope.profile(with_stack=True, record_shapes=True) as prof:
            results = list(torch.utils.data.DataLoader(Busy(), num_workers=1, multiprocessing_context="fork"))
        print(min(int(kilobytes) for kilobytes, _ in results) < 5000, all(unhooked for _, unhooked in results))
        print(any("DataLoader" in row.key for row in prof.key_averages()))
    """)
    assert done.stdout.split() == ["True"] * 3


@pytest.mark.slow
def test_a_thousand_cycles_keep_memory_flat():
    done = run_code("""
        import gc, torch, opscope

        def resident():
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        x = torch.ones(4, 4)
        for cycle in range(1100):
            if cycle == 100:
                before = resident()
            with opscope.profile(record_shapes=True, profile_memory=True, with_stack=True) as prof:
                x @ x
            prof.key_averages()
        print(resident() - before)
    """)
    assert int(done.stdout) < 10_000_000


@pytest.mark.filterwarnings("ignore:The kineto recorder suspends")
def test_another_setprofile_user_is_kept_and_restored(profiler, x):
    calls = []

    def hook(frame, event, argument):
        calls.append(frame.f_code.co_name)

    def during():
        x @ x

    sys.setprofile(hook)
    try:
        with opscope.profile(with_stack=True) as prof:
            during()
        after = sys.getprofile()
    finally:
        sys.setprofile(None)
    assert after is hook
    assert "during" in calls or profiler == "kineto"
    assert prof.events()[0].stack[0].endswith("during")


@pytest.mark.filterwarnings("ignore:The kineto recorder suspends")
def test_cprofile_goes_on_afterwards():
    def afterwards():
        pass

    with cProfile.Profile() as other:
        with opscope.profile(with_stack=True):
            pass
        afterwards()
    assert "afterwards" in [function for _, _, function in pstats.Stats(other).stats]


def test_max_events_keeps_what_came_before(x):
    with (
        pytest.warns(opscope.ProfilerWarning, match="max_events=100"),
        opscope.profile(max_events=100) as prof,
    ):
        for _ in range(500):
            x.neg()
    assert counts(prof) == {"aten::neg": 100}
    assert prof.trace.info.truncated


def test_unusual_tensors():
    nested = torch.nested.nested_tensor([torch.ones(2, 2), torch.ones(3, 2)], layout=torch.jagged)
    gc.collect()
    with opscope.profile(with_flops=True) as prof:
        nested * 2
        torch.eye(3).to_sparse() * 2
        torch.ones(2, device="meta") * 2j
        torch.ones(2)[[0, 1]]
    assert counts(prof)["aten::mul"] >= 3


def test_compiling_inside_a_profile(native, x):
    function = torch.compile(lambda x: (x * x).sum(0), backend="aot_eager", dynamic=True)
    with opscope.profile(with_flops=True, profile_memory=True, with_stack=True) as prof:
        function(x)
    assert any("Compiled Region" in name for name in counts(prof))


@pytest.mark.slow
def test_spans_that_do_not_fit_the_short_record(native, x):
    """Deeper than 255, and longer than 32 bits of clock ticks."""
    weight = torch.ones(2, requires_grad=True)

    def nest(depth):
        with opscope.record_function(f"depth {depth}"):
            return nest(depth + 1) if depth < 300 else weight * 2

    with opscope.profile() as prof:
        with opscope.record_function("long"):
            time.sleep(4.5)
        nest(0).sum().backward()
    events = {event.name: event for event in prof.events()}
    assert events["long"].cpu_time_total >= 4.5e6
    assert 0 <= events["depth 0"].start_ns - events["long"].end_ns < 1e9
    assert all(events[f"depth {depth + 1}"].cpu_parent is events[f"depth {depth}"] for depth in range(300))
    assert events["MulBackward0"].forward_op.cpu_parent is events["depth 300"]


def test_labels_with_nearly_the_same_name_stay_apart(native):
    names = [
        "",
        "a",
        "b",
        *("x" * length for length in range(1, 40)),
        *(f"{n:05}-long name of a label" for n in range(3000)),
    ]
    with opscope.profile() as prof:
        for name in names * 2:
            with opscope.record_function(name):
                pass
    assert [event.name for event in prof.events()] == names * 2


def test_short_lived_modules_do_not_share_a_hash(native, x):
    with opscope.profile(with_stack=True) as prof:
        for _ in range(200):
            torch.nn.MSELoss()(x, x)
    assert len({int(row.module.self_ptr) for row in prof.modules()}) < 100
    assert len({hash(row.module) for row in prof.modules()}) == 200


def test_threads_share_their_signatures(native, x):
    with opscope.profile(all_threads=True, record_shapes=True) as prof:
        for _ in range(20):
            in_thread(lambda: x.add(2))
    assert counts(prof)["aten::add"] == 20
    assert len(set(prof.trace.signatures)) == len(prof.trace.signatures)
    assert {tuple(event.concrete_inputs) for event in prof.events() if event.name == "aten::add"} == {
        (None, None, 1)
    }
