import pytest
import torch

import opscope


@pytest.fixture(scope="module")
def label():
    return '=1+1 </script><img src=x onerror="document.title=1"> é\n"'


@pytest.fixture(scope="module")
def recorded(label):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    optimizer = torch.optim.Adam(model.parameters())
    with opscope.profile(with_flops=True, profile_memory=True, with_stack=True) as prof:
        prof.add_metadata("note", label)
        with opscope.record_function(label):
            model(torch.ones(4, 8)).clamp(max=float("inf")).mean().backward()
        optimizer.step()
    return prof
