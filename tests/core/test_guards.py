import json

import pytest
import torch

import opscope
from opscope.activity_profilers.native import build
from opscope.formats.renderers import RENDERERS
from opscope.guards import dynamo, probes
from opscope.guards.sources import in_order, sources_of
from opscope.guards.timing import EntryTimer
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
    assert "of the call's" in report.table()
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


def decay(weights, x):
    scaled = [weight * 0.9 for weight in weights.values()]
    return scaled, x + 1 if x.shape[0] > 5 else x - 1


def arguments(size=9, **changed):
    return {"weights": {f"w{n}": torch.ones(3) for n in range(12)} | changed, "x": torch.ones(size)}


@pytest.fixture
def root():
    """The guards of `decay`, with a symbolic size for x."""
    given = arguments()
    torch._dynamo.mark_dynamic(given["x"], 0)
    torch.compile(decay, backend="eager")(**given)
    (entry,) = torch._dynamo.eval_frame._debug_get_cache_entry_list(decay.__code__)
    return entry.guard_manager.root


@pytest.fixture
def timed_roots(monkeypatch):
    native, roots = build.load(), []
    time_calls = native.time_calls

    def noting(checks, *rest):
        roots.extend(check.__self__ for check in checks)
        return time_calls(checks, *rest)

    monkeypatch.setattr(native, "time_calls", noting)
    return roots


def order_and_failures(root):
    managers = [root, *(source.manager for source in in_order(sources_of(root)))]
    return [(manager.get_source(), manager.fail_count(), dynamo.own_guards(manager)) for manager in managers]


def test_a_hit_is_timed_on_the_original(root, timed_roots):
    before = order_and_failures(root)
    (entry,) = opscope.profile_guards(torch.compile(decay, backend="eager"), **arguments()).entries
    assert entry.hit
    assert timed_roots[0] is root
    assert order_and_failures(root) == before


@pytest.mark.parametrize(
    ("variables", "failing"),
    [
        (arguments(w0=torch.ones(4)), "L['weights']['w0']"),
        (arguments(w11=torch.ones(4)), "L['weights']['w11']"),
        (arguments(one_more=torch.ones(3)), "L['weights']"),
        (arguments() | {"x": torch.ones(9).double()}, "L['x']"),
        (arguments(size=3), None),
    ],
)
def test_timing_a_miss_counts_no_failure_and_reorders_nothing(root, timed_roots, variables, failing):
    assert dynamo.failure_of(root, variables)
    before = order_and_failures(root)
    reached = probes.up_to_failure(root, list(in_order(sources_of(root))), variables)
    assert (reached and dynamo.source_of(reached[-1].manager)) == failing
    EntryTimer(root, variables, dynamo.Dynamo().empty_check, cold=False).whole()
    assert order_and_failures(root) == before
    assert not timed_roots[0].check(variables)
    if failing is None:  # a guard on shapes, whose failure Dynamo does not count
        assert timed_roots[0] is root
    else:  # or the copy would empty the table of tensors more often than the original
        kept = in_order(sources_of(timed_roots[0]))
        assert sum(dynamo.checks_aliasing(source.manager) for source in kept) == 1


def test_a_miss_on_global_state(root):
    before = order_and_failures(root)
    with torch.no_grad():
        assert probes.up_to_failure(root, list(in_order(sources_of(root))), arguments()) == []
        EntryTimer(root, arguments(), dynamo.Dynamo().empty_check, cold=False).whole()
    assert order_and_failures(root) == before


def check_adds_up(nodes, time_us):
    assert sum(node.time_us for node in nodes) == pytest.approx(time_us)
    for node in nodes:
        assert node.time_us >= 0
        if node.children:
            assert sum(child.guards for child in node.children) == node.guards
            check_adds_up(node.children, node.time_us)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["static", "dynamic", "cold", "recursive tags"])
def test_every_level_adds_up(case):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4)
    compiled = torch.compile(lambda x: layer(x), backend="eager", dynamic=case == "dynamic")
    with torch._dynamo.config.patch(use_recursive_dict_tags_for_guards=case == "recursive tags"):
        compiled(torch.ones(3, 2, 4))
    report = opscope.GuardProfiler(cold=case == "cold").profile(compiled, torch.ones(3, 2, 4))
    (entry,) = report.entries
    check_adds_up(entry.sources, report.total_us)
    rows = json.loads(RENDERERS["json"].render([report.section(max_children=1)]))
    assert sum(row["median_us"] for row in rows if row["depth"] == 1) == pytest.approx(rows[0]["median_us"])


def test_a_frame_that_is_entered_with_different_outcomes():
    compiled = torch.compile(lambda x: -x, backend="eager", dynamic=False)

    def step():
        for size in (2, 3, 3):
            compiled(torch.ones(size))

    step()
    checked = [entry for entry in opscope.profile_guards(step).entries if entry.is_checked]
    assert [(entry.position, entry.hit, entry.calls) for entry in checked] == [
        (0, False, 1),
        (1, True, 1),
        (0, True, 2),
    ]
