"""Starts, steps, stops, interrupts and forks profilers in any order: lifecycle_machine.py SEED RUNS.

It prints how often it checked that a new profile works. An action may be refused with a clear error.
"""

import contextlib
import faulthandler
import gc
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import compat
import opscope
from interrupting import interrupted

IS_NATIVE = os.environ.get("OPSCOPE_PROFILER") != "kineto"
WORKERS = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)]
# torch's collector can be stopped only by the thread that started it.
THREADS = st.sampled_from([None, 0, 1] if IS_NATIVE else [None])
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "with_stack": st.just(True),
        "profile_memory": st.just(True),
        "record_shapes": st.just(True),
        "acc_events": st.just(True),
        "all_threads": st.just(IS_NATIVE),
        "activities": st.just(["cpu", "gc"]),
        "schedule": st.just(opscope.schedule(wait=1, warmup=1, active=2)),
    },
)
PLACES = st.none() | st.integers(0, 400)
SLOTS = st.integers(0, 1)
LAYER, BATCH = torch.nn.Linear(4, 4), torch.ones(2, 4)
checks = []


def on(thread, function):
    return function() if thread is None else WORKERS[thread].submit(function).result()


def attempt(action, place):
    with contextlib.suppress(opscope.ProfilerError):
        action() if place is None else interrupted(action, place)


def check_a_profile(make):
    with make() as prof:
        BATCH.tanh()
    assert [row.count for row in prof.key_averages() if row.key == "aten::tanh"] == [1]
    assert sys.getprofile() is None
    checks.append(make)


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ours = [opscope.profile(), opscope.profile()]
        self.torchs = None

    @rule(slot=SLOTS, options=OPTIONS)
    def forget_one_and_make_another(self, slot, options):
        self.ours[slot] = opscope.profile(**options)

    @rule(
        slot=SLOTS,
        thread=THREADS,
        action=st.sampled_from(["start", "start", "step", "step", "stop"]),
        place=PLACES,
    )
    def act(self, slot, thread, action, place):
        on(thread, lambda: attempt(getattr(self.ours[slot], action), place))

    @rule(slot=SLOTS)
    def read(self, slot):
        with contextlib.suppress(opscope.ProfilerError):
            assert all(row.count > 0 for row in self.ours[slot].key_averages())

    @rule(thread=THREADS)
    def train(self, thread):
        def step():
            with opscope.record_function("step"):
                LAYER(BATCH).sum().backward()

        on(thread, step)

    @rule(thread=THREADS, place=PLACES)
    def profile_with_the_old_class(self, thread, place):
        def block():
            from opscope_compat.autograd.profiler import profile

            with profile(with_stack=True):
                LAYER(BATCH)

        on(thread, lambda: attempt(block, place))

    @rule(install=st.booleans())
    def switch_the_shim(self, install):
        compat.install() if install else compat.uninstall()

    @precondition(lambda self: self.torchs is None)
    @rule()
    def start_torchs(self):
        if not torch.autograd._profiler_enabled():
            self.torchs = torch.profiler.profile()
            self.torchs.start()

    @rule()
    def stop_torchs(self):
        if self.torchs is not None:
            self.torchs.stop()
            self.torchs = None

    @precondition(lambda self: self.torchs is None)
    @rule(thread=THREADS)
    def clean_up_as_frameworks_do(self, thread):
        on(thread, lambda: torch.autograd._profiler_enabled() and torch.autograd._disable_profiler())

    @precondition(lambda self: self.torchs is None)
    @rule(slot=SLOTS, stops=st.booleans())
    def fork(self, slot, stops):
        child = os.fork()
        if not child:
            try:
                if stops:
                    attempt(self.ours[slot].stop, None)
                check_a_profile(opscope.profile)
                os._exit(0)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0

    @rule(thread=THREADS, forgets=st.booleans())
    def end_all_and_profile_again(self, thread, forgets):
        self.stop_torchs()
        if forgets:
            self.ours = [opscope.profile(), opscope.profile()]
        for slot in range(len(self.ours)):
            attempt(self.ours[slot].stop, None)
        on(thread, lambda: check_a_profile(opscope.profile))
        check_a_profile(torch.profiler.profile)

    def teardown(self):
        self.end_all_and_profile_again(None, False)
        compat.uninstall()


if __name__ == "__main__":
    faulthandler.dump_traceback_later(500, exit=True)
    warnings.simplefilter("ignore")
    check_a_profile(torch.profiler.profile)
    import opscope_compat.autograd.profiler  # noqa: F401

    gc.freeze()  # a refused start collects garbage
    limits = settings(
        max_examples=int(sys.argv[2]),
        stateful_step_count=40,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(int(sys.argv[1]))(Lifecycle), settings=limits)
    print(len(checks))
