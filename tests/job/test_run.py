"""`opscope run` on long jobs: windows, the last steps, signals, children, and the program's own ways."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from functools import partial

import pytest

import opscope
from support import python, torch_is_at_least, write

pytestmark = pytest.mark.usefixtures("native", "quick_start")
SETUP = """
import os, signal, sys, time, torch
weight = torch.ones(2, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)

def train(step):
    with torch.profiler.record_function(f"data{step}"):
        pass
    weight.tanh().sum().backward()
    optimizer.step()
"""
FOR_EVER = """
import itertools
for step in itertools.count():
    train(step)
    time.sleep(0.005)
    if step == 20:
        print("ready", flush=True)
"""


def run(folder, code, *options, status=0, setup=SETUP):
    write(folder, {"job.py": setup + textwrap.dedent(code)})
    return python("-m", "opscope", "run", *options, "job.py", cwd=folder, status=status)


def counts(path):
    return {row.key: row.count for row in opscope.load(path).key_averages()}


def steps_in(path):
    found = [int(key[4:]) for key in counts(path) if key.startswith("data")]
    assert counts(path).get("aten::tanh") == counts(path).get("Optimizer.step#SGD.step") == len(found)
    return found


@pytest.fixture
def started(tmp_path):
    jobs = []

    def start(code, *options):
        write(tmp_path, {"job.py": SETUP + textwrap.dedent(code)})
        command = [sys.executable, "-m", "opscope", "run", *options, "job.py"]
        as_without_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        jobs.append(
            subprocess.Popen(
                command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, preexec_fn=as_without_nohup
            )
        )
        assert jobs[-1].stdout.readline() == "ready\n"
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
        job.communicate()


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_window_of_steps_and_nothing_hooked_outside_it(tmp_path):
    code = """
        for step in range(9):
            print(int(torch.autograd._profiler_enabled()), int(os.path.exists("job.opscope")), end=",")
            train(step)
    """
    done = run(tmp_path, code, "--steps", "3:6", "--all")
    assert done.stdout.startswith("0 0," * 3 + "1 0," * 3 + "0 1," * 3)
    assert steps_in(tmp_path / "job.opscope") == [3, 4, 5]
    events = opscope.load(tmp_path / "job.opscope").events()
    assert [event.trace_name for event in events if event.is_top_level] == [
        f"ProfilerStep#{n}" for n in (3, 4, 5)
    ]


@pytest.mark.slow
def test_a_window_that_the_program_does_not_fill_or_reach(tmp_path):
    code = "for step in range(4): train(step)\ntorch.ones(1).tanh()"
    assert "ended after step 3" in run(tmp_path, code, "--steps", "2:9").stderr
    assert steps_in(tmp_path / "job.opscope") == [2, 3]
    assert "took only 4 steps" in run(tmp_path, code, "--steps", "7:9", "-o", "other").stderr
    assert not (tmp_path / "other").exists()


@pytest.mark.slow
def test_steps_inside_a_label_count_no_time_twice(tmp_path):
    code = """
        for step in range(5):
            with torch.profiler.record_function("iteration"):
                train(step)
                time.sleep(0.02)
    """
    run(tmp_path, code, "--steps", "1:4")
    prof = opscope.load(tmp_path / "job.opscope")
    assert steps_in(tmp_path / "job.opscope") == [1, 2, 3]
    assert prof.self_cpu_time_total <= (prof.trace.info.end_ns - prof.trace.info.start_ns) / 1000


@pytest.mark.slow
def test_steps_that_end_with_a_label_on_another_thread(tmp_path):
    code = """
        import threading
        def serve():
            for step in range(6):
                with torch.profiler.record_function(f"request {step}"):
                    train(2 * step), train(2 * step + 1)
        threading.Thread(target=serve).start()
    """
    run(tmp_path, code, "--steps", "2:4", "--step-on", "request *")
    assert steps_in(tmp_path / "job.opscope") == [4, 5, 6, 7]


@pytest.mark.slow
def test_a_window_of_time_on_every_thread(tmp_path):
    code = """
        import json, threading
        def serve():
            while not os.path.exists("job.opscope"):
                weight.exp(), time.sleep(0.01)
        threading.Thread(target=serve).start()
    """
    write(tmp_path, {"job.py": "import os, time, torch\nweight = torch.ones(2)\n" + textwrap.dedent(code)})
    began = time.time()
    python("-c", "import torch")
    first = round(2 * (time.time() - began) + 2)
    python("-m", "opscope", "run", "--seconds", f"{first}:{first + 1}", "job.py", cwd=tmp_path)
    info = opscope.load(tmp_path / "job.opscope").trace.info
    assert 0 < counts(tmp_path / "job.opscope")["aten::exp"] <= (info.end_ns - info.start_ns) / 1e7 + 1
    assert "aten::ones" not in counts(tmp_path / "job.opscope")


def test_the_last_steps_before_an_error_and_the_one_that_failed(tmp_path):
    code = "for step in range(3000): train(step)\nweight.exp()\ntorch.empty(2**60)"
    assert "RuntimeError" in run(tmp_path, code, "--keep-last", "5", "--memory", status=1).stderr
    assert steps_in(tmp_path / "job.opscope") == list(range(2995, 3000))
    assert {"aten::exp", "aten::empty"} <= counts(tmp_path / "job.opscope.unfinished").keys()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_fatal_signal_saves_and_takes_its_course(number, started, tmp_path):
    job = started(FOR_EVER, "--keep-last", "4")
    job.send_signal(number)
    assert job.wait(60) == -number
    assert len(steps_in(tmp_path / "job.opscope")) == 4


@pytest.mark.slow
def test_sigterm_ends_a_program_that_is_stuck_in_a_call(started, tmp_path):
    code = """
        import ctypes
        for step in range(6): train(step)
        lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
        libc.pthread_mutex_lock(lock)
        print("ready", flush=True)
        libc.pthread_mutex_lock(lock)
    """
    job = started(code, "--keep-last", "2")
    time.sleep(0.3)
    job.terminate()
    assert job.wait(60) == -signal.SIGTERM
    assert steps_in(tmp_path / "job.opscope") == [4, 5]


@pytest.mark.slow
def test_a_slow_save_after_sigterm_is_not_cut_short(tmp_path):
    code = """
        import ctypes
        from opscope.formats import saved
        from opscope.job.controller import Controller
        def slowed(function, wait):
            return lambda *arguments, **keywords: (wait(), function(*arguments, **keywords))
        Controller._cut = slowed(Controller._cut, lambda: ctypes.PyDLL(None).usleep(1_200_000))  # holds the GIL
        saved.save = slowed(saved.save, lambda: time.sleep(1.5))
        for step in range(3): train(step)
        signal.raise_signal(signal.SIGTERM)
    """
    run(tmp_path, code, status=-signal.SIGTERM)
    assert steps_in(tmp_path / "job.opscope") == [0, 1, 2]


@pytest.mark.slow
def test_without_time_for_all_events_the_last_ones_are_saved(tmp_path):
    code = """
        from opscope.job import controller
        controller._EVENTS_SAVED_FIRST, controller._SECONDS_TO_SAVE = 500, 0
        for step in range(300): train(step)
        signal.raise_signal(signal.SIGTERM)
    """
    done = run(tmp_path, code, status=-signal.SIGTERM)
    found = counts(tmp_path / "job.opscope")
    assert "data299" in found and "data200" not in found
    assert "no time to save all" in done.stderr
    assert any("no time" in gap for gap in opscope.load(tmp_path / "job.opscope").trace.info.gaps)


@pytest.mark.slow
def test_a_program_that_replaces_itself_is_saved(tmp_path):
    code = """
        for step in range(3): train(step)
        os.execl(sys.executable, sys.executable, "-c", "print('next')")
    """
    assert run(tmp_path, code).stdout == "next\n"
    assert steps_in(tmp_path / "job.opscope") == [0, 1, 2]


@pytest.mark.slow
def test_sigusr2_saves_and_the_programs_own_handlers_run(started, tmp_path):
    code = """
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)) == signal.SIG_DFL
signal.signal(signal.SIGUSR2, lambda *_: print("usr2", flush=True))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
"""
    job = started(code + FOR_EVER, "--keep-last", "3")
    job.send_signal(signal.SIGHUP)
    job.send_signal(signal.SIGUSR2)
    assert job.stdout.readline() == "usr2\n"
    wait_for(tmp_path / "job.opscope")
    earlier = steps_in(tmp_path / "job.opscope")
    time.sleep(0.5)
    job.terminate()
    assert job.wait(60) == 7
    later = steps_in(tmp_path / "job.opscope")
    assert len(earlier) == len(later) == 3 and later[0] > earlier[-1]


@pytest.mark.slow
@pytest.mark.parametrize("options", [["--keep-last", "3"], []], ids=["last steps", "whole run"])
def test_save_every_bounds_what_sigkill_loses(options, started, tmp_path):
    job = started(FOR_EVER, "--save-every", "0.2", *options)
    time.sleep(1)
    wait_for(tmp_path / "job.opscope")
    job.kill()
    assert max(int(key[4:]) for key in counts(tmp_path / "job.opscope") if key.startswith("data")) > 20


CHILDREN = """
import torch.multiprocessing as mp

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.ones(2).cos()

def rank_main(rank):
    torch.ones(2).sinh()

if __name__ == "__main__":
    for step, batch in enumerate(torch.utils.data.DataLoader(Data(), num_workers=1)):
        train(step)
        time.sleep(0.05)
    if "spawn" in os.environ:
        mp.spawn(rank_main, nprocs=2)
"""


@pytest.mark.slow
def test_children_get_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setenv("spawn", "")
    run(tmp_path, CHILDREN, "--children")
    children = [counts(path) for path in (tmp_path / "job.opscope").glob("child-*")]
    assert sorted((one.get("aten::cos", 0), one.get("aten::sinh", 0)) for one in children) == [
        (0, 1),
        (0, 1),
        (12, 0),
    ]
    assert len(steps_in(tmp_path / "job.opscope/main.opscope")) == 12
    assert "aten::cos" in python("-m", "opscope", "report", "--limit", "-1", tmp_path / "job.opscope").stdout


@pytest.mark.slow
def test_data_workers_follow_their_parents_steps(tmp_path):
    run(tmp_path, CHILDREN, "--children", "--steps", "3:6")
    main, child = sorted((tmp_path / "job.opscope").iterdir(), reverse=True)
    assert steps_in(main) == [3, 4, 5]
    assert 2 <= counts(child)["aten::cos"] <= 4


def test_the_script_runs_as_under_python(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    code = """
        import atexit, os, pickle, subprocess, sys, threading, time
        print("torch" in sys.modules, "numpy" in sys.modules, __name__, __file__, sys.argv, sys.path[0])
        print(os.environ.get("PYTHONPATH"), threading.active_count(), [name for name in os.environ if "RUN" in name])
        import torch

        class State:
            pass

        def later():
            time.sleep(0.3)
            torch.ones(2).neg()
            print(len(pickle.dumps(State())), flush=True)

        atexit.register(later)
        threading.Thread(target=later).start()
        if not os.fork():
            time.sleep(1)
            os._exit(0)
    """
    done = run(tmp_path, code, "--all-threads", setup="")
    assert done.stdout.startswith(python("job.py", cwd=tmp_path).stdout)
    assert counts(tmp_path / "job.opscope")["aten::neg"] == 2


@pytest.mark.slow
def test_the_program_may_have_profilers_of_its_own(tmp_path):
    code = """
        from opscope import profile
        import torch
        x = torch.ones(2)
        for make in (torch.profiler.profile, profile, torch.autograd.profiler.profile):
            x.neg()
            with make() as prof:
                x.exp()
            print(*(row.key for row in prof.key_averages()))
        with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=1)) as prof:
            for _ in range(3):
                x.sin(), prof.step()
        print(prof.key_averages()[1].key)
        x.neg()
    """
    done = run(tmp_path, code, setup="")
    assert done.stdout.startswith("aten::exp\n" * 3 + "aten::sin\n")
    assert counts(tmp_path / "job.opscope")["aten::neg"] == 4
    assert (
        "Partial profile: The profile leaves out the time in which the program's own profiler ran."
        in done.stderr
    )


@pytest.mark.slow
@pytest.mark.skipif(not torch_is_at_least("2.13"), reason="this torch compiles differently")
def test_imports_and_compiling_do_not_swamp_the_profile(tmp_path):
    write(tmp_path, {"trains_on_import.py": "import torch\ntorch.nn.Tanh()(torch.ones(2))"})
    code = """
        import trains_on_import
        model = torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)), backend="aot_eager")
        for _ in range(3):
            model(torch.ones(2, 4)).sum().backward()
    """
    run(tmp_path, code, "--all")
    prof = opscope.load(tmp_path / "job.opscope")
    assert len(prof.trace.calls) < 30_000
    # torch 2.16 sends the first run's ops through a dispatch mode, and so dispatches them twice.
    assert counts(tmp_path / "job.opscope")["aten::addmm"] in (6, 8)
    assert counts(tmp_path / "job.opscope")["torch.compile"] >= 1
    assert "Tanh" in [row.cls_name for row in prof.modules()]


@pytest.mark.slow
def test_a_compiled_optimizer_step_counts(tmp_path):
    code = """
        optimizer.step = torch.compile(optimizer.step, backend="eager")
        for step in range(5): train(step)
    """
    run(tmp_path, code, "--steps", "2:4")
    assert [key for key in counts(tmp_path / "job.opscope") if key.startswith("data")] == ["data2", "data3"]


@pytest.mark.parametrize(
    "options",
    [["--steps", "3"], ["--steps", "4:2"], ["--keep-last", "0"], ["--steps", "1:2", "--keep-last", "1"]],
)
def test_bad_options_are_refused_before_the_program_runs(options, tmp_path):
    assert options[0] in run(tmp_path, "open('ran', 'w')", *options, status=2).stderr
    assert os.listdir(tmp_path) == ["job.py"]


@pytest.mark.slow
def test_a_window_says_what_the_programs_own_profiler_took(tmp_path):
    code = """
        with torch.profiler.profile(schedule=torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1)) as own:
            for step in range(10):
                train(step)
                own.step()
    """
    run(tmp_path, code, "--steps", "2:7")
    assert steps_in(tmp_path / "job.opscope") == [4, 5, 6]
    assert counts(tmp_path / "job.opscope")["ProfilerStep*"] <= 4
    assert "own profiler" in opscope.load(tmp_path / "job.opscope").trace.info.gaps[0]


INTERRUPTED = """
signal.signal(signal.SIGTERM, lambda *_: {handler})
for step in range(8):
    if step == 6:
        torch.ones(2).neg()
        {event}
    train(step)
"""


@pytest.mark.slow
@pytest.mark.parametrize("event", ["os.kill(os.getpid(), signal.SIGTERM)", "sys.exit(143)"])
def test_the_step_in_which_a_job_exits_with_an_error_is_kept(event, tmp_path):
    run(tmp_path, INTERRUPTED.format(handler="sys.exit(143)", event=event), "--keep-last", "3", status=143)
    assert steps_in(tmp_path / "job.opscope") == [3, 4, 5]
    assert counts(tmp_path / "job.opscope.unfinished")["aten::neg"] == 1


@pytest.mark.slow
def test_a_step_that_a_save_cut_in_two_is_named(tmp_path):
    run(
        tmp_path,
        INTERRUPTED.format(handler="None", event="os.kill(os.getpid(), signal.SIGTERM)"),
        "--keep-last",
        "3",
    )
    assert steps_in(tmp_path / "job.opscope") == [4, 5, 7]
    assert "step 6" in opscope.load(tmp_path / "job.opscope").trace.info.gaps[0]


def test_every_thread_is_recorded_and_unrecorded_children_are_mentioned(tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        ThreadPoolExecutor().submit(weight.cos).result()
        if not os.fork():
            os._exit(0)
    """
    assert "use --children" in run(tmp_path, code).stderr
    assert counts(tmp_path / "job.opscope")["aten::cos"] == 1


@pytest.mark.slow
def test_a_step_that_hangs_over_several_saves_is_one_step(tmp_path):
    code = """
        for step in range(3): train(step)
        with torch.profiler.record_function("stuck"):
            time.sleep(5)
            os.kill(os.getpid(), signal.SIGTERM)
    """
    run(tmp_path, code, "--keep-last", "2", "--save-every", "0.1", status=-signal.SIGTERM)
    unfinished = tmp_path / "job.opscope.unfinished"
    assert (counts(unfinished)["stuck"], len(opscope.load(unfinished).steps())) == (1, 1)
    assert "SIGTERM ended the program." in opscope.load(unfinished).trace.info.gaps


@pytest.mark.slow
def test_a_later_save_only_adds_to_the_file_and_is_partial(tmp_path):
    code = """
        contents = []
        for step in range(3):
            train(step)
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(0.1)
            contents.append(open("job.opscope", "rb").read())
        assert contents[2].startswith(contents[1]) and contents[1].startswith(contents[0])
        os.kill(os.getpid(), signal.SIGKILL)
    """
    run(tmp_path, code, status=-signal.SIGKILL)
    assert steps_in(tmp_path / "job.opscope") == [0, 1, 2]
    assert "still running" in opscope.load(tmp_path / "job.opscope").trace.info.gaps[0]


@pytest.mark.slow
def test_the_recording_ends_before_the_machine_runs_out_of_memory(tmp_path):
    code = """
        from opscope.job import resources
        import zipfile
        resources.available_bytes = lambda: 1_000_000
        while not zipfile.is_zipfile("job.opscope"):  # The job's status may have that name first.
            weight.data.neg_()
        print("went on")
    """
    assert run(tmp_path, code).stdout == "went on\n"
    assert "memory was running out" in opscope.load(tmp_path / "job.opscope").trace.info.gaps[0]


@pytest.mark.slow
def test_a_window_of_time_that_closes_before_torch_is_imported_says_so(tmp_path):
    assert "had closed when the program imported torch" in run(tmp_path, "", "--seconds", "0:0.01").stderr
