import warnings

import pytest

import compat


@pytest.fixture
def installed():
    compat.install()
    yield
    compat.uninstall()


@pytest.fixture(params=["installed", "drop-in"])
def old(request):
    """The package that holds the three old modules, under each of its two spellings."""
    if request.param == "installed":
        request.getfixturevalue("installed")
        import torch.autograd as package
        import torch.autograd.profiler_legacy  # noqa: F401
    else:
        import compat.autograd as package
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", compat.ProfilerDeprecationWarning)
        warnings.filterwarnings("ignore", "CUDA is not available")
        warnings.simplefilter("error", FutureWarning)
        yield package
