import compileall
import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from simulated_gpu.build import cupti_headers
from support import python, torch_is_at_least

pytest.register_assert_rewrite("gpu_support")
# torch's and NumPy's threads would spin while they wait, beside other tests.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_NUM_THREADS="1")
# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Hundreds of child processes would each compile our sources, as they write no bytecode themselves."""
    if not hasattr(config, "workerinput"):
        for folder in ("src", "compat", "codemods"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def pytest_collection_finish():
    """All that the tests import stays, so no collection needs to visit it again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def quick_start(monkeypatch):
    """For tests of child processes that are about neither the collector, nor the exit, nor PYTHONPATH."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("quick_start")), prepend=os.pathsep)


@pytest.fixture(params=["native", "kineto"])
def profiler(request, monkeypatch):
    """Runs the test under each built-in activity profiler, in this process and its children."""
    monkeypatch.setenv("OPSCOPE_PROFILER", request.param)
    return request.param


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("OPSCOPE_PROFILER", "native")


@pytest.fixture
def one_thread():
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def x():
    import torch

    return torch.randn(8, 8)


@pytest.fixture(scope="session")
def four_ranks(tmp_path_factory):
    """A folder with a folder for each job of analysis/four_ranks.py."""
    folder, script = tmp_path_factory.mktemp("ranks"), Path(__file__).parent / "analysis/four_ranks.py"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), folder], env=environment) for rank in range(4)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * 4
    finally:
        for rank in ranks:
            rank.kill()
    return folder


def _examples_of_causes(folder, *arguments, **environment):
    printed = python(
        Path(__file__).with_name("cause_programs.py"), *arguments, cwd=folder, **environment
    ).stdout
    return folder, json.loads(printed.splitlines()[-1])


@pytest.fixture(scope="session")
def cpu_causes(tmp_path_factory):
    """A folder with each cause's slow profile, and the findings for its slow and its fixed example."""
    return _examples_of_causes(tmp_path_factory.mktemp("causes"), OPSCOPE_PROFILER="native")


@pytest.fixture(scope="session")
def gpu_causes(tmp_path_factory):
    if not (cupti_headers() and torch_is_at_least("2.14")):
        pytest.skip("the simulated GPU needs a CUDA 13 build of torch 2.14 or later")
    environment = {"PYTHONPATH": Path(__file__).parent, "OPSCOPE_PROFILER": ""}
    return _examples_of_causes(tmp_path_factory.mktemp("causes"), "cuda", **environment)
