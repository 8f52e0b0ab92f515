import pytest

pytest.register_assert_rewrite("gpu_support")


@pytest.fixture(params=["native", "kineto"])
def profiler(request, monkeypatch):
    """Runs the test under each built-in activity profiler, in this process and its children."""
    monkeypatch.setenv("OPSCOPE_PROFILER", request.param)
    return request.param


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("OPSCOPE_PROFILER", "native")


@pytest.fixture
def x():
    import torch

    return torch.randn(8, 8)
