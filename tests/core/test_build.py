"""Building and caching the observer. Real compiles are at -O0, to keep them short."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support import python, run_code

PROFILE_TWICE = """
    import torch, opscope
    for _ in range(2):
        with opscope.profile() as prof:
            torch.ones(1)
    print(prof.trace.profiler, prof.events()[0].name)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCOPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("OPSCOPE_CXXFLAGS", "-O0")
    monkeypatch.delenv("OPSCOPE_PROFILER", raising=False)


def test_without_a_compiler_kineto_is_used_with_one_warning():
    done = run_code(PROFILE_TWICE, CXX="no-such-compiler", PYTHONWARNINGS="always")
    assert done.stdout == "kineto aten::ones\n"
    assert done.stderr.count("no C++ compiler was found") == 1


def test_asking_for_native_raises_instead():
    assert (
        "BuildError: false exited"
        in run_code(PROFILE_TWICE, CXX="false", OPSCOPE_PROFILER="native", status=1).stderr
    )
    assert "must be native or kineto" in run_code(PROFILE_TWICE, OPSCOPE_PROFILER="fast", status=1).stderr


def test_importing_builds_nothing_and_needs_no_torch(tmp_path):
    run_code("import sys, opscope, opscope_compat.moves; assert not {'torch', 'libcst'} & set(sys.modules)")
    assert not (tmp_path / "cache").exists()


def test_racing_builders_a_killed_one_and_a_damaged_cache(tmp_path):
    cache, log = tmp_path / "cache", tmp_path / "compiles"
    wrapper = tmp_path / "cxx"
    wrapper.write_text(f'#!/bin/sh\necho >> "{log}"\nexec c++ "$@"\n')
    wrapper.chmod(0o755)

    def builder():
        command = [sys.executable, "-m", "opscope", "build"]
        return subprocess.Popen(
            command, env=os.environ | {"CXX": str(wrapper)}, stdout=subprocess.PIPE, start_new_session=True
        )

    victim = builder()
    while not log.exists():
        assert victim.poll() is None
        time.sleep(0.05)
    others = [builder(), builder()]
    os.killpg(victim.pid, signal.SIGKILL)
    victim.communicate()
    (path,) = {other.communicate()[0].decode().strip() for other in others}
    assert [other.returncode for other in others] == [0, 0]
    assert len(log.read_text()) == 2
    assert not list(cache.glob("*.draft*"))

    for entry in (cache, *cache.iterdir()):
        entry.chmod(0o555)
    assert run_code(PROFILE_TWICE, CXX="no-such-compiler").stdout == "native aten::ones\n"

    for entry in (cache, *cache.iterdir()):
        entry.chmod(0o755)
    os.truncate(path, 20_000)
    assert run_code(PROFILE_TWICE).stdout == "native aten::ones\n"


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "cache").write_text("a file, which stops root too")
    assert run_code(PROFILE_TWICE).stdout == "native aten::ones\n"
    assert "opscope: error:" in python("-m", "opscope", "build", status=2).stderr
