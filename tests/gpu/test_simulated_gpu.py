"""Runs each `on_gpu_*.py` in a process of its own, since the simulated GPU must be loaded before torch."""

import textwrap
from pathlib import Path

import pytest

import opscope
from simulated_gpu.build import cupti_headers
from support import ROOT, python, run_code, torch_is_at_least, write

pytestmark = pytest.mark.skipif(
    not (cupti_headers() and torch_is_at_least("2.14")), reason="needs a CUDA 13 build of torch 2.14 or later"
)
WITH_GPU = {"PYTHONPATH": ROOT / "tests", "OPSCOPE_PROFILER": ""}
PRELUDE = "from simulated_gpu import gpu; import os, torch, opscope\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("on_gpu_*.py")), ids=lambda file: file.stem
)
def test_on_gpu(file):
    python("-m", "simulated_gpu", "pytest", "-q", "-p", "no:cacheprovider", file, cwd=ROOT, **WITH_GPU)


def test_check_names_each_device():
    lines = python("-m", "simulated_gpu", "opscope", "check", **WITH_GPU).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["opscope", "cpu", "cuda:0", "cuda:1"]
    assert all(line.endswith(": same as torch.profiler") for line in lines[1:])
    assert "(Simulated GPU), native recorder" in lines[2] and "kernels and copies in" in lines[2]


@pytest.mark.slow
def test_kineto_takes_over_if_the_device_part_does_not_build(tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *device_module*) echo "error: no" >&2; exit 1;; esac\nexec c++ "$@"\n'
    )
    compiler.chmod(0o755)
    code = """
from opscope.activity_profilers.native import build
build.load()
os.environ.update(CXX=os.environ["FAILING"], OPSCOPE_CACHE_DIR=os.environ["EMPTY"])
for activities in (["cpu", "cuda"], ["cpu"]):
    with opscope.profile(activities=activities) as prof:
        gpu.launch("kernel")
    print(prof.trace.profiler, len(prof.events("device")))
"""
    done = run_code(PRELUDE + code, FAILING=compiler, EMPTY=tmp_path / "cache", **WITH_GPU)
    assert done.stdout == "kineto 1\nnative 0\n"
    assert "using the slower kineto recorder" in done.stderr and "error: no" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("recorder", ["native", "kineto"])
def test_a_forked_child_and_an_exit_while_recording(recorder):
    code = """
prof = opscope.profile()
prof.start()
gpu.launch("before")
if not os.fork():
    prof.stop()
    with opscope.profile(activities=["cpu"]) as own:
        torch.empty(2)
    os._exit(len(own.events()))
status = os.waitstatus_to_exitcode(os.wait()[1])
gpu.launch("after")
prof.stop()
print(status, *(event.name for event in prof.events("device")))
prof.start()
"""
    assert run_code(PRELUDE + code, **WITH_GPU | {"OPSCOPE_PROFILER": recorder}).stdout == "1 before after\n"


# `opscope run` must not hook into torch before the simulated GPU is in place.
JOBS_PRELUDE = f"""
import sys
[watcher] = (finder for finder in sys.meta_path if hasattr(finder, "call_if_ready"))
with watcher.importing("the simulated GPU"):
    {PRELUDE}
watcher.call_if_ready()
"""


def run_job(folder, code, *options, status=0):
    write(folder, {"job.py": JOBS_PRELUDE + textwrap.dedent(code)})
    python("-m", "opscope", "run", *options, "job.py", cwd=folder, status=status, **WITH_GPU)
    return opscope.load(folder / "job.opscope")


@pytest.mark.slow
def test_a_captured_optimizer_steps_with_each_replay_and_not_during_the_capture(tmp_path):
    code = """
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        optimizer.step()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        optimizer.step()
        gpu.launch("replayed")
        graph.capture_end()
        for _ in range(6):
            graph.replay()
    """
    assert len(run_job(tmp_path, code, "--steps", "0:2").steps()) == 2
    prof = run_job(tmp_path, code, "--steps", "3:5")
    assert [event.name for event in prof.events("device")].count("replayed") == 2


@pytest.mark.slow
def test_sigterm_saves_and_ends_a_job_whose_device_never_answers(tmp_path):
    code = """
        import signal, threading
        gpu.launch("kernel")
        gpu.state.is_hung = True
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
        torch.cuda.synchronize()
    """
    prof = run_job(tmp_path, code, status=-15)
    assert [event.name for event in prof.events("device")] == ["kernel"]
    assert "could not wait for the device" in prof.trace.info.gaps[0]


@pytest.mark.slow
def test_an_untested_torch_gets_the_fast_recorder_if_it_passes_the_self_test(tmp_path):
    code = """
from opscope.activity_profilers.native import self_test
self_test.NEWEST_TESTED = (2, 0)
os.environ["PYTHONPATH"] += os.pathsep + os.environ["HOOK"]
self_test.__version__ = os.environ["HOOK"]  # for a result that is not cached yet
with opscope.profile() as prof:
    gpu.launch("kernel")
print(prof.trace.profiler)
"""
    hook = "from simulated_gpu import gpu\nrunning = gpu.running_ops()\nrunning.__enter__()\n"
    write(tmp_path, {"sitecustomize.py": hook})
    assert run_code(PRELUDE + code, HOOK=tmp_path, **WITH_GPU).stdout == "native\n"


@pytest.mark.slow
@pytest.mark.xdist_group("causes")
def test_the_examples_of_the_causes_that_need_a_device(gpu_causes):
    _, findings = gpu_causes
    assert findings.keys() == {"host_sync", "launch_bound", "idle_device"}
    for cause, (slow, fixed) in findings.items():
        assert cause in [finding["cause"] for finding in slow]
        assert cause not in [finding["cause"] for finding in fixed]
