"""However a profile begins and ends, the program goes on, and can profile again."""

import copy
import gc
import itertools
import pickle
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._C._profiler import _ExperimentalConfig

import opscope
from interrupting import distinct_places, interrupted
from opscope.errors import is_own_file
from support import ROOT, python, run_code, torch_is_at_least

needs_new_options = pytest.mark.skipif(not torch_is_at_least("2.13"), reason="this torch lacks the option")


class Timeout(Exception):
    pass


def counts(prof):
    return {row.key: row.count for row in prof.key_averages()}


def check_nothing_is_left():
    assert not torch.autograd._profiler_enabled()
    assert not torch.autograd.profiler._is_profiler_enabled
    assert sys.getprofile() is None
    for make in (torch.profiler.profile, opscope.profile):
        with make() as prof:
            torch.ones(2).tanh()
        assert counts(prof)["aten::tanh"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"with_stack": True, "schedule": lambda step: opscope.ProfilerAction.RECORD}]
)
def test_an_interrupt_anywhere_in_a_with_statement(options, x, profiler):
    def block():
        with prof:
            x.neg()

    prof = opscope.profile(**options)
    block()
    at = 0
    while prof := opscope.profile(**options):
        if not interrupted(block, at):
            break
        assert not torch.autograd._profiler_enabled(), at
        assert sys.getprofile() is None, at
        with opscope.profile() as after:
            x.neg()
        assert counts(after) == {"aten::neg": 1}, at
        at += 1 + at // 300 * 7  # late places are in reading the events
    assert at > 100
    check_nothing_is_left()


@pytest.mark.slow
def test_an_interrupted_stop_loses_no_events(profiler, x):
    for at in itertools.count(0, 3):
        prof = opscope.profile()
        prof.start()
        x.neg()
        was_interrupted = interrupted(prof.stop, at)
        prof.stop()
        assert counts(prof) == {"aten::neg": 1}, at
        if not was_interrupted:
            break
    check_nothing_is_left()


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt, Timeout])
@pytest.mark.parametrize("activities", [["cpu"], ["cpu", "gc"]], ids=str)
def test_no_signal_is_swallowed(native, error, activities, x):
    def handler(number, frame):
        raise error

    def work():
        models.append(torch.nn.Sequential(layer, torch.nn.ReLU()))
        models[-1](x)
        gc.collect(0)

    def work_until_the_signal():
        """Not inside the `with`, whose handler Python 3.13.0 skips for an error at a loop's jump."""
        while signal.getitimer(signal.ITIMER_VIRTUAL)[0] > 0:
            work()
        work()

    layer = torch.nn.Linear(8, 8)
    # A finalizer in Python swallows what is raised in it, and once Dynamo has run, every module has one.
    models = []
    gc.collect()
    others, gc.callbacks[:] = list(gc.callbacks), []  # Hypothesis leaves one, in Python too
    earlier = signal.signal(signal.SIGVTALRM, handler)
    try:
        for attempt in range(40):
            with opscope.profile(activities=activities, with_stack=True) as prof, pytest.raises(error):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001 + attempt / 10_000)
                work_until_the_signal()
            assert prof.has_result
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
        gc.callbacks[:] = others


@pytest.mark.slow
@pytest.mark.parametrize("warmup", [0, 1])
def test_a_signals_handler_may_stop_it_anywhere_in_a_step(warmup, profiler, x):
    def steps():
        x.neg()
        prof.step()
        x.neg()
        prof.step()

    schedule = opscope.schedule(wait=0, warmup=warmup, active=1)
    for _ in range(2):  # the first round fills caches, and so has other places
        with opscope.profile(schedule=schedule) as prof:
            places = distinct_places(steps)
    assert len(places) > 100
    for at in places:
        prof = opscope.profile(schedule=schedule)
        prof.start()
        assert interrupted(steps, at, handler=prof.stop), at
        assert not torch.autograd._profiler_enabled(), at
        assert not torch.autograd.profiler._is_profiler_enabled, at
        prof.stop()
    check_nothing_is_left()


@pytest.mark.slow
def test_a_signal_while_a_forgotten_profiler_is_dropped(native):
    done = run_code("""
        import signal, time, torch, opscope
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def forget():
            prof = opscope.profile(with_stack=True)
            prof.start()
            for _ in range(30_000):
                x.neg()
            signal.setitimer(signal.ITIMER_REAL, 0.0003)

        x = torch.ones(4)
        for _ in range(5):
            try:
                forget()
                time.sleep(1)
            except KeyboardInterrupt:
                print("raised")
        print(torch.autograd._profiler_enabled())
    """)
    assert done.stdout.split() == ["raised"] * 5 + ["False"]


def test_ops_get_no_stale_stack_once_the_hook_is_taken(native, x):
    with (
        pytest.warns(opscope.ProfilerWarning, match="took the hook"),
        opscope.profile(with_stack=True) as prof,
    ):
        x.neg()
        sys.setprofile(None)
        x.exp()
    assert {event.name: bool(event.stack) for event in prof.events()} == {
        "aten::neg": True,
        "aten::exp": False,
    }


@pytest.mark.slow
@needs_new_options
def test_torchs_profiler_works_in_a_forked_child(profiler):
    done = run_code("""
        import os, torch, opscope
        with opscope.profile():
            if not os.fork():
                with torch.profiler.profile() as prof:
                    torch.empty(2)
                print(*(event.name for event in prof.events()), flush=True)
                os._exit(0)
            os.wait()
    """)
    assert done.stdout == "aten::empty\n"


@pytest.mark.slow
def test_a_signal_during_a_blocks_last_op(profiler):
    done = run_code("""
        import signal, torch, opscope
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        big = torch.ones(2000, 2000)
        try:
            with opscope.profile() as prof:
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                big @ big
        except KeyboardInterrupt:
            with opscope.profile():
                print(prof.events()[0].name)
    """)
    assert done.stdout == "aten::matmul\n"


def test_an_odd_module_raises_nothing_in_the_program(native, x):
    class Odd(torch.nn.Identity):
        def named_modules(self, *arguments, **keywords):
            raise LookupError("no")

    with pytest.warns(opscope.ProfilerWarning, match="submodules of Odd.*LookupError"):  # noqa: SIM117
        with opscope.profile(with_stack=True) as prof:
            Odd()(x)
    assert [row.cls_name for row in prof.modules()] == ["Odd"]


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_forgotten_profiler_blocks_nothing(profiler, in_a_cycle):
    forgotten = opscope.profile(with_stack=True)
    forgotten.itself = forgotten if in_a_cycle else None
    forgotten.start()
    del forgotten
    with opscope.profile():
        pass
    check_nothing_is_left()


def test_a_forgotten_native_profiler_stops_at_once(native):
    opscope.profile(with_stack=True).start()
    check_nothing_is_left()


@pytest.mark.parametrize(
    "options", [{}, {"with_stack": True, "profile_memory": True}, {"all_threads": True}], ids=str
)
def test_torchs_own_clean_up_call(profiler, options, x):
    if profiler == "kineto" and options.get("all_threads"):
        pytest.skip("torch does not tell whether its collector of all threads runs")
    prof = opscope.profile(**options)
    prof.start()
    x.neg()
    torch.autograd._disable_profiler()
    x.exp()
    with opscope.profile() as after:
        x.sin()
    assert list(counts(after)) == ["aten::sin"]
    if profiler == "native":
        with pytest.warns(opscope.ProfilerWarning, match="_disable_profiler"):
            prof.stop()
        assert counts(prof).keys() - {"[memory]"} == {"aten::neg"}
    else:
        with pytest.raises(opscope.ProfilerError, match="events are lost"):
            prof.stop()
    check_nothing_is_left()


@pytest.mark.parametrize(
    "options", [{}, {"with_stack": True, "profile_memory": True}, {"all_threads": True}], ids=str
)
def test_start_and_stop_on_two_threads_of_a_server(native, options, x):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for then in (check_nothing_is_left, x.cos, lambda: None):
            prof = opscope.profile(schedule=lambda step: opscope.ProfilerAction.RECORD, **options)
            first.submit(prof.start).result()
            first.submit(x.neg).result()
            second.submit(prof.stop).result()
            step, op = (event for event in prof.events() if event.name != "[memory]")
            assert (step.name, step.is_async, op.cpu_parent) == ("ProfilerStep*", False, step)
            first.submit(then).result()
        for all_threads in (True, False):  # what is left on the first thread must not record
            with opscope.profile(all_threads=all_threads) as later:
                first.submit(x.sin).result()
            assert counts(later) == ({"aten::sin": 1} if all_threads else {})


def test_what_another_thread_cannot_do_is_refused(profiler, x):
    with ThreadPoolExecutor(1) as other, opscope.profile() as prof:
        for action in [prof.step, prof.stop] if profiler == "kineto" else [prof.step]:
            with pytest.raises(
                opscope.ProfilerError, match=r"all_threads=True\. The profiler is still running"
            ):
                other.submit(action).result()
        x.neg()
    assert counts(prof) == {"aten::neg": 1}


def test_many_threads_stop_at_once(native, x):
    ready, barrier = [], threading.Barrier(4)
    with opscope.profile(on_trace_ready=ready.append) as prof, ThreadPoolExecutor(4) as pool:
        x.neg()
        list(pool.map(lambda _: (barrier.wait(), prof.stop()), range(4)))
    assert (len(ready), counts(prof)) == (1, {"aten::neg": 1})


def test_a_stop_inside_a_backward_hook(native):
    weight = torch.ones(2, requires_grad=True)
    prof = opscope.profile()
    weight.register_hook(lambda gradient: prof.stop())
    prof.start()
    weight.sum().backward()
    assert "SumBackward0" in counts(prof)
    check_nothing_is_left()


@needs_new_options
@pytest.mark.parametrize("beside", [{}, {"capture_overload_names": True}], ids=str)
def test_experimental_options(profiler, beside, x, monkeypatch):
    if beside and profiler == "native":
        monkeypatch.delenv("OPSCOPE_PROFILER")
    config = _ExperimentalConfig(profile_all_threads=True, trace_only=True, **beside)
    with opscope.profile(experimental_config=config) as prof, ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: x + x).result()
    (event,) = prof.events()
    assert (event.name, event.overload_name) == ("aten::add", "Tensor" if beside else "")
    assert prof.trace.info.all_threads
    check_nothing_is_left()


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_an_unstarted_profiler_is_copied(clone, x, tmp_path):
    original = opscope.profile(
        record_shapes=True,
        experimental_config=_ExperimentalConfig(verbose=True),
        schedule=opscope.schedule(wait=0, warmup=0, active=1),
        on_trace_ready=opscope.tensorboard_trace_handler(tmp_path),
    )
    with original:
        while_running = clone(original)
    assert counts(clone(original)) == {"ProfilerStep*": 1}
    with clone(while_running) as twin:
        x.neg()
    assert twin.events()[1].input_shapes == [[8, 8]]
    assert (while_running.has_result, len(list(tmp_path.iterdir()))) == (False, 2)


def test_a_copy_of_a_used_profiler_records_on_its_own(x):
    with opscope.profile() as prof:
        x.neg()
    with copy.deepcopy(prof) as twin:
        x.exp()
    assert (list(counts(prof)), list(counts(twin))) == (["aten::neg"], ["aten::exp"])


def test_repr_lists_the_events_with_torchs_fields(x):
    assert repr(opscope.profile()) == "<unfinished opscope.profile>"
    with opscope.profile(record_shapes=True) as prof:
        x.neg()
    with torch.profiler.profile(record_shapes=True) as theirs:
        x.neg()
    assert repr(prof) == repr(prof.events()) == repr(list(prof.events()))
    for ours, stock in (
        (prof.events(), theirs.events()),
        (prof.key_averages(True), theirs.key_averages(True)),
    ):
        assert repr(ours).split()[0].split("=")[0] == repr(stock).split()[0].split("=")[0]
        assert all(
            text in repr(ours) for text in ("=aten::neg ", "input_shapes=[[8, 8]]", "cuda_time=0.000us")
        )


def test_dynamo_traces_none_of_our_code(profiler, x, monkeypatch):
    from torch._dynamo.symbolic_convert import InstructionTranslatorBase as Translator

    graphs, tables, traced, run = [], [], [], Translator.run
    monkeypatch.setattr(Translator, "run", lambda self: (traced.append(self.f_code), run(self))[1])

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def stepping(batch):
        doubled = batch * 2
        prof.step()
        return doubled + 1

    def profiling(batch):
        with opscope.profile(with_stack=True) as inner, opscope.record_function("label"):
            doubled = torch.nn.functional.relu(batch)
        tables.append(inner.key_averages().table() + inner.events().table("cpu_time") + str(len(inner.trace)))
        return doubled + 1

    torch._dynamo.reset()
    plan = opscope.schedule(wait=1, warmup=1, active=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with opscope.profile(schedule=plan, on_trace_ready=lambda done: tables.append(done.table())) as prof:
            for _ in range(6):
                assert torch.equal(torch.compile(stepping, backend=backend)(x), x * 2 + 1)
        torch.compile(profiling, backend=backend)(x)
    assert ["aten::mul" in table for table in tables] == [True, True, False]
    assert "aten::relu" in tables[-1]
    assert graphs
    ours = {code.co_name for code in traced if is_own_file(code.co_filename)}
    assert stepping.__code__ in traced
    assert ours <= {"_as_torchs"}  # which makes torch's own label


@pytest.mark.parametrize("grouping", [(), (True,), (False, 3)], ids=str)
def test_accumulated_averages_are_those_of_the_joined_events(profiler, grouping, x):
    layer = torch.nn.Linear(8, 8)
    with opscope.profile(
        schedule=opscope.schedule(wait=0, warmup=0, active=1),
        on_trace_ready=lambda done: done.key_averages(*grouping)[0].add(done.key_averages()[0]),
        acc_events=True,
        record_shapes=True,
        profile_memory=True,
        with_stack=True,
    ) as prof:
        for step in range(5):
            layer(x[: step % 2 + 1]).sum().backward()
            if step == 3:
                x.neg()
            prof.step()
    summed, joined = prof.key_averages(*grouping), prof.events().key_averages(*grouping)
    for row, expected in zip(summed, joined, strict=True):
        assert (row.key, row.count, row.stack) == (expected.key, expected.count, expected.stack)
        assert (row.self_cpu_memory_usage, row.cpu_parent) == (
            expected.self_cpu_memory_usage,
            expected.cpu_parent,
        )
        assert row.self_cpu_time_total == pytest.approx(expected.self_cpu_time_total)
    assert len(set(prof.trace.signatures)) == len(prof.trace.signatures)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_any_order_of_events(profiler, seed):
    """In a process of its own, which a crash or a hang ends."""
    done = python(ROOT / "tests/core/lifecycle_machine.py", seed, 30, PYTHONPATH=ROOT / "tests")
    assert int(done.stdout) > 30
