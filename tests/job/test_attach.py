"""`opscope attach` on real processes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import opscope
from job_programs import PROGRAMS, marked, running, wait_until
from opscope.attach.processes import Target, find_targets
from opscope.cli import main
from opscope.utils.control_groups import text_of
from support import python

MAY_DEBUG = os.geteuid() == 0 or text_of(Path("/proc/sys/kernel/yama/ptrace_scope")).strip() in ("", "0")
pytestmark = [
    pytest.mark.skipif(not (shutil.which("gdb") and MAY_DEBUG), reason="needs gdb, and the right to use it"),
    pytest.mark.usefixtures("native", "quick_start"),
]
ATTACH = ("-m", "opscope", "attach")
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@contextmanager
def job_of(kind, folder):
    with running(PROGRAMS / "running.py", kind, cwd=folder, **PIPES) as job:
        assert job.stdout.readline() == "ready\n"
        yield job


def stop(job, folder):
    (folder / "stop").touch()
    return job.communicate("\n")


def is_recorded(job):
    """The sampler's thread exists only during a recording."""
    return any(text_of(name) == "opscope\n" for name in Path(f"/proc/{job.pid}/task").glob("*/comm"))


def error_of(pid, capsys):
    assert main(["attach", str(pid), "-o", os.devnull]) == 2
    [line] = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("kind", ["plain", pytest.param("threaded", marks=pytest.mark.slow)])
def test_it_finds_the_line_again_and_again_and_leaves_the_job_as_it_was(kind, tmp_path, capsys):
    with job_of(kind, tmp_path) as job:
        for _ in range(2):
            assert main(["attach", str(job.pid), "--seconds", "1", "-o", str(tmp_path / "out")]) == 0
            assert marked("running.py", "cause") in capsys.readouterr().out
        assert stop(job, tmp_path) == ("unchanged True\n", "")
    for name in ("out", "out.1"):
        assert opscope.load(tmp_path / name).lines()[0].where.startswith(marked("running.py", "cause"))


@pytest.mark.slow
def test_it_leaves_no_garbage(tmp_path):
    """Garbage would hold the recording's memory, and make each of the job's small allocations slower."""
    with job_of("counts_garbage", tmp_path) as job:
        for _ in range(2):  # The imports of the first visit leave some.
            assert main(["attach", str(job.pid), "--seconds", "0.3", "-o", str(tmp_path / "out")]) == 0
            (tmp_path / "collect").touch()
            garbage = int(job.stdout.readline())
        assert garbage == 0
        stop(job, tmp_path)


@pytest.mark.slow
def test_an_interrupt_or_a_kill_ends_only_the_recording(tmp_path):
    with job_of("plain", tmp_path) as job:
        for number in (signal.SIGTERM, signal.SIGKILL):
            with running(*ATTACH, job.pid, "--seconds", "600", cwd=tmp_path, **PIPES) as command:
                wait_until(lambda: is_recorded(job))
                second = python(*ATTACH, job.pid, cwd=tmp_path, status=2)
                assert second.stderr == f"opscope: error: Process {job.pid} is already being profiled.\n"
                os.killpg(command.pid, number)
                assert "Traceback" not in command.communicate()[1]
            wait_until(lambda: not is_recorded(job))
        assert stop(job, tmp_path) == ("unchanged True\n", "")
    assert os.listdir(tmp_path) == ["stop"]


@pytest.mark.slow
def test_a_stuck_job_shows_its_stack_and_nothing_fires_later(tmp_path):
    with job_of("stuck", tmp_path) as job:
        assert marked("running.py", "stuck") in python(*ATTACH, job.pid, cwd=tmp_path).stdout
        if sys.version_info < (3, 14):
            with running(*ATTACH, job.pid, cwd=tmp_path):  # It is killed while gdb waits at its breakpoint.
                wait_until(lambda: Target(job.pid).status("TracerPid") != ["0"])
                wait_until(lambda: Target(job.pid).status("State")[0] == "S")
            wait_until(lambda: Target(job.pid).status("TracerPid") == ["0"])
        assert stop(job, tmp_path) == ("unchanged False\n", "")


@pytest.mark.slow
def test_a_job_that_is_profiled_or_lacks_opscope_or_gdb(tmp_path, capsys, monkeypatch):
    with job_of("profiled", tmp_path) as job:
        assert error_of(job.pid, capsys).endswith("is already being profiled.")
        if sys.version_info < (3, 14):
            with monkeypatch.context() as patch:
                patch.setenv("PATH", "")
                assert "gdb was not found" in error_of(job.pid, capsys)
    code = "import sys, time, torch; sys.modules['opscope'] = None; print(flush=True)\nwhile True: time.sleep(0.01)"
    with running("-c", code, cwd=tmp_path, **PIPES) as job:
        job.stdout.readline()
        assert "cannot import opscope" in error_of(job.pid, capsys)


def test_processes_that_are_no_job(tmp_path, capsys):
    with running("-c", "print(flush=True); input()", cwd=tmp_path, **PIPES) as job:
        job.stdout.readline()
        assert "has not imported torch" in error_of(job.pid, capsys)
    assert "no running process" in error_of(job.pid, capsys)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert "is not Python" in error_of(other.pid, capsys)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become another user")
def test_missing_rights():
    code = f"os.setuid(65534); sys.exit(main(['attach', '{os.getpid()}']))"
    code = f"import os, sys, locale, shutil; from opscope.cli import main; {code}"
    assert "You lack the rights to debug process" in python("-c", code, status=2).stderr


@pytest.mark.slow
def test_torchruns_id_stands_for_its_ranks_without_their_workers(tmp_path):
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    with running(*torchrun, PROGRAMS / "running.py", "with_workers", cwd=tmp_path, **PIPES) as launcher:
        try:
            ready = ""
            while ready.count("ready") < 2:
                line = launcher.stdout.readline()
                assert line, launcher.stderr.read()
                ready += line
            assert [target.environment["RANK"] for target in find_targets([launcher.pid])] == ["0", "1"]
            python(*ATTACH, launcher.pid, "--seconds", "1", "-o", "out", cwd=tmp_path)
        finally:
            stop(launcher, tmp_path)
    assert sorted(os.listdir(tmp_path / "out")) == ["rank0.opscope", "rank1.opscope"]
