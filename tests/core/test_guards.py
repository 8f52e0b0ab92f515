import pytest
import torch

import opscope
from support import torch_is_at_least


@pytest.fixture(autouse=True)
def supported():
    if not torch_is_at_least("2.13"):
        with pytest.raises(opscope.ProfilerError, match="does not know the internals"):
            opscope.profile_guards(abs, 1)
        pytest.skip("this torch's Dynamo is too old")
    torch.compiler.reset()


def test_hits_misses_graph_breaks_and_an_untouched_cache():
    scale, graphs = 3, []

    def function(x, *, compiled=1):
        y = x * scale
        torch._dynamo.graph_break()
        return y + compiled

    compiled = torch.compile(function, dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    for size in (2, 3):
        compiled(torch.ones(size), compiled=2)

    def cache():
        return [
            entry.compile_id
            for entry in torch._dynamo.eval_frame._debug_get_cache_entry_list(function.__code__)
        ]

    before = cache()
    report = opscope.profile_guards(compiled, torch.ones(2), compiled=2)
    assert [(entry.function == "function", entry.hit) for entry in report.entries] == [
        (True, False),
        (True, True),
        (False, False),
        (False, True),
    ]
    assert "size mismatch" in report.entries[0].failed_guard
    assert {"L['x']", "L['scale']"} <= {node.name for node in report.entries[1].sources}
    assert report.total_us > 0
    assert "of a call of" in report.table()
    assert not any(entry.hit for entry in opscope.profile_guards(compiled, torch.ones(9), compiled=2).entries)
    assert (cache(), len(graphs)) == (before, 4)
    compiled(torch.ones(2), compiled=2)
    assert cache() == before[::-1]


def test_the_tree_of_a_module_warm_and_cold():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(4))

        def forward(self, x):
            with torch.no_grad():
                return sum(layer(x) for layer in self.layers)

    compiled = torch.compile(Model(), backend="eager")
    compiled(torch.ones(2))
    assert "self.layers[3]" in opscope.profile_guards(compiled, torch.ones(2)).table()
    (cold,) = opscope.GuardProfiler(cold=True).profile(compiled, torch.ones(2)).entries
    assert cold.hit
    assert "globals" in [node.name for node in cold.sources]


@pytest.mark.parametrize("function", [torch.neg, torch.compile(lambda x: -x, backend="eager")])
def test_nothing_compiled(function):
    with pytest.raises(opscope.ProfilerError, match="nothing compiled"):
        opscope.profile_guards(function, torch.ones(1))
