import sys

import pytest


@pytest.fixture(autouse=True)
def tracer_is_left_clean():
    gpu = sys.modules.get("simulated_gpu.gpu")
    yield
    if gpu is not None:
        gpu.reset()
        assert not gpu.cupti.gpu_is_traced()
