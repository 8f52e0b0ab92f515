"""Which layer a call in Inductor's code belongs to."""

import importlib.util
import json

import pytest

from support import run_code, torch_is_at_least

pytestmark = [
    pytest.mark.usefixtures("quick_start"),
    pytest.mark.skipif(not torch_is_at_least("2.13"), reason="older compilers record less"),
]

MODEL = """
import json, torch, opscope
from torch import nn

torch.library.define("mine::product", "(Tensor x) -> Tensor")
torch.library.impl("mine::product", "cpu", lambda x: x @ torch.ones(32, 32))
torch.library.register_fake("mine::product", lambda x: torch.empty_like(x))
torch.library.register_autograd("mine::product", lambda context, gradient: gradient)

class Custom(nn.Module):
    def forward(self, x):
        return torch.ops.mine.product(x)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.relu, self.second = nn.Linear(8, 16, False), nn.ReLU(), nn.Linear(16, 32, False)
        self.custom, self.tanh, self.weight = Custom(), nn.Tanh(), nn.Parameter(torch.ones(32, 64))

    def forward(self, x):
        return self.tanh(self.custom(self.second(self.relu(self.first(x))))) @ self.weight

model = torch.compile(Model())

def infer():
    with torch.no_grad():
        model(torch.ones(4, 8))

def train():
    model(torch.ones(4, 8)).sum().backward()

def recorded(step):
    step()
    with opscope.profile(activities=["cpu"], with_stack=True, with_flops=True) as prof:
        step()
    flops = {row.name: row.flops for row in prof.modules()}
    times = {row.name: [row.forward_time, row.backward_time] for row in prof.modules()}
    return {"flops": flops, "times": times, "table": prof.modules().table()}
"""
# Inductor writes the code that it would for a GPU. A launch only opens the range that a real one does.
SIMULATED_TRITON = """
import torch._inductor.async_compile, torch.utils._triton

class Kernel:
    def __init__(self, name, *source, **options):
        self.name = name

    def run(self, *arguments, **options):
        with torch._C._profiler._RecordFunctionFast(self.name):
            pass

torch._inductor.async_compile.AsyncCompile.triton = Kernel
torch.utils._triton.triton_hash_with_backend = lambda: "simulated"
torch._inductor.config.cpu_backend = "triton"
torch._inductor.config.compile_threads = 1
"""
FIRST, SECOND, CUSTOM, LAST = 2 * 4 * 8 * 16, 2 * 4 * 16 * 32, 2 * 4 * 32 * 32, 2 * 4 * 32 * 64
FLOPS_OF_LAYERS = {"_orig_mod.first": FIRST, "_orig_mod.second": SECOND, "_orig_mod.custom": CUSTOM}


def layers_with_flops(result):
    return {name: flops for name, flops in result["flops"].items() if "." in name and flops}


@pytest.mark.slow
def test_a_product_goes_to_its_own_layer_and_not_to_one_that_feeds_it():
    code = MODEL + "print(json.dumps([recorded(infer), recorded(train)]))"
    # Cached code has the node names of the first program that gave its graph.
    inference, training = json.loads(run_code(code, TORCHINDUCTOR_FX_GRAPH_CACHE=0).stdout)
    assert layers_with_flops(inference) == layers_with_flops(training) == FLOPS_OF_LAYERS
    assert inference["flops"]["OptimizedModule"] == FIRST + SECOND + CUSTOM + LAST
    assert training["flops"]["OptimizedModule"] == 2 * FIRST + 3 * SECOND + CUSTOM + 3 * LAST
    assert "recorded no origin" in training["table"]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton, which CUDA builds bring")
def test_a_triton_kernel_goes_to_its_layer_but_not_in_the_backward_pass(tmp_path):
    code = MODEL + SIMULATED_TRITON + "print(json.dumps(recorded(train)))"
    result = json.loads(run_code(code, TORCHINDUCTOR_CACHE_DIR=tmp_path).stdout)
    assert layers_with_flops(result) == FLOPS_OF_LAYERS
    for layer in ("_orig_mod.relu", "_orig_mod.tanh"):
        forward, backward = result["times"][layer]
        assert forward > 0 and backward == 0
