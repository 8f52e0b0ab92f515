"""Two jobs for each cause that a CPU can have, and healthy ones. The ranks' causes are in test_ranks.py."""

import gc
import inspect
import json
import time
from collections import deque
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import opscope
from opscope.cli import main
from support import python, torch_is_at_least, write

EVERYTHING = {"with_stack": True, "profile_memory": True, "record_shapes": True}
pytestmark = pytest.mark.usefixtures("one_thread")


def trainer(model=None, batch=None):
    if model is None:
        model = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    default = torch.randn(256, 256) if batch is None else batch

    def step(batch=default):
        optimizer.zero_grad()
        output = model(batch)
        output.square().mean().backward()
        optimizer.step()
        return output

    step()
    return step


def recorded(step, steps=8, **options):
    with opscope.profile(**EVERYTHING | options) as prof:
        for _ in range(steps):
            step()
    return prof


def first_of(prof, cause, where):
    findings = prof.explain()
    assert [finding.cause for finding in findings[:1]] == [cause], findings
    assert where in findings[0].where, findings
    assert 0 <= sum(finding.share for finding in findings) <= 1
    return findings[0]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


class SlowPictures(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return decode()


def decode():
    time.sleep(0.01)
    return torch.ones(256)


def test_data_loading_in_the_main_process(profiler):
    step = trainer()
    with opscope.profile(with_stack=True) as prof:
        for batch in DataLoader(SlowPictures(), batch_size=4):
            step(batch)
    assert first_of(prof, "data_loading", ": decode").share > 0.6


def test_data_loading_in_a_worker_without_stacks_or_an_optimizer():
    model = nn.Linear(256, 8)
    with opscope.profile() as prof, torch.no_grad():
        for batch in DataLoader(SlowPictures(), batch_size=4, num_workers=1):
            model(batch)
    first_of(prof, "data_loading", "_MultiProcessingDataLoaderIter")
    assert "with_stack=True" in str(prof.explain())


def count_primes():
    found = 0
    for number in range(400_000):
        found += number % 7 == 3 and number % 11 == 5
    return found


def test_python_in_a_function(profiler):
    step = trainer()
    first_of(recorded(lambda: (step(), count_primes())), "python", ": count_primes")


def test_python_in_a_library_that_the_user_calls_and_without_stacks():
    step, document = trainer(), [{"loss": number / 3} for number in range(40_000)]

    def write_log():
        with opscope.record_function("logging"):
            json.dumps(document)

    first_of(recorded(lambda: (step(), write_log())), "python", ": write_log")
    plain = recorded(lambda: (step(), write_log()), with_stack=False)
    (totals,) = plain.trace.info.context.totals
    # On a crowded machine, the CPU time would not prove that the thread was computing.
    context = replace(
        plain.trace.info.context, totals=(totals._replace(thread_cpu_ns=totals.end_ns - totals.start_ns),)
    )
    first_of(opscope.Profile(plain.trace.with_info(context=context)), "python", "logging")


def test_python_in_a_hook_of_the_backward_pass(profiler):
    model = nn.Linear(256, 8)
    model.weight.register_hook(lambda grad: grad + count_primes())
    prof = recorded(trainer(model))
    first_of(prof, "python", ": count_primes")
    assert json.loads(prof.report("python", "json"))[0]["function"].endswith(": count_primes")


def test_extra_work_in_two_steps_of_twenty():
    step, numbers = trainer(), iter(range(20))
    prof = recorded(lambda: (step(), next(numbers) % 8 == 7 and time.sleep(0.2)), steps=20)
    first_of(prof, "periodic_work", ": <lambda>")


def test_inference_has_steps_after_its_set_up():
    with opscope.profile() as prof, torch.no_grad():
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(3)), nn.LayerNorm(256))
        time.sleep(0.2)
        for _ in range(30):
            model(torch.randn(512, 256))
    assert (len(prof.steps()), prof.explain()) == (30, [])


def test_garbage_collection_on_request(profiler):
    step, heap = trainer(), [[] for _ in range(300_000)]

    def tidy_up():
        heap.pop()
        gc.collect()

    first_of(recorded(lambda: (step(), tidy_up()), steps=5), "garbage_collection", ": tidy_up")


def test_garbage_collection_that_allocations_set_off():
    step, thresholds, kept = trainer(), gc.get_threshold(), deque(maxlen=2)

    def make_records():
        kept.append([[number] for number in range(5000)])

    # With few old objects, full collections are frequent. Each has to look through the long list.
    gc.freeze()
    long_list = [0] * 2_000_000
    gc.collect()
    gc.set_threshold(10, 2, 1)
    try:
        prof = recorded(lambda: (step(), make_records()), steps=6)
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
    del long_list
    first_of(prof, "garbage_collection", "test_explain.py")


@pytest.fixture
def compiled():
    torch.compiler.reset()
    yield lambda function, **options: torch.compile(function, backend="eager", **options)
    torch.compiler.reset()


def test_recompilation_for_each_size(compiled):
    def scale(x):
        return (x * 2).sin()

    function, sizes = compiled(scale, dynamic=False), iter(range(2, 99))
    with opscope.profile() as prof:
        for _ in range(6):
            function(torch.ones(next(sizes)))
            prof.step()
    assert "size mismatch" in first_of(prof, "recompilation", ": scale").detail


def test_the_reason_for_a_recompile_comes_from_the_guards_where_the_metrics_have_none(compiled):
    function = compiled(lambda x: x.cos(), dynamic=False)
    with opscope.profile() as prof:
        for size in range(2, 8):
            function(torch.ones(size))
            prof.step()
        for metrics in torch._dynamo.utils.get_compilation_metrics():
            metrics.recompile_reason = None
    assert "size mismatch" in first_of(prof, "recompilation", "<lambda>").detail


def test_records_of_the_compiler_that_cannot_be_read_cost_no_events(compiled, monkeypatch):
    compiled(lambda x: x.cos())(torch.ones(2))
    changed = SimpleNamespace(start_time=time.time())
    monkeypatch.setattr(torch._dynamo.utils, "get_compilation_metrics", lambda: [changed])
    with pytest.warns(opscope.ProfilerWarning, match="records could not be read"), opscope.profile() as prof:
        torch.ones(2)
    assert prof.events()[0].name == "aten::ones"


def test_recompilation_for_a_changing_attribute(compiled):
    class Annealed(nn.Linear):
        mode = "0"

        def forward(self, x):
            return super().forward(x) * len(self.mode)

    model = Annealed(256, 8)
    step = trainer(compiled(model))

    def change_and_step():
        model.mode += "0"
        step()

    finding = first_of(recorded(change_and_step, steps=5, with_stack=False), "recompilation", ": forward")
    assert "mode" in finding.detail


needs_region_ids = pytest.mark.skipif(
    not torch_is_at_least("2.6"), reason="torch does not number its regions"
)


@needs_region_ids
def test_a_graph_break_at_a_print(compiled):
    class Chatty(nn.Linear):
        def forward(self, x):
            x = super().forward(x)
            print(end="")
            return x.relu()

    prof = recorded(trainer(compiled(Chatty(256, 512))))
    assert "print" in first_of(prof, "graph_break", f"({line_of(Chatty.forward, 'print')}): forward").detail


@needs_region_ids
def test_a_graph_break_at_a_branch_on_data_survives_saving_and_export(compiled, tmp_path):
    def clipped(x):
        x = x @ x
        if x.sum() > 0:
            return x / 2
        return x

    function, x = compiled(clipped), torch.ones(256, 256)
    function(x)
    prof = recorded(lambda: function(x), with_stack=False)
    prof.export_chrome_trace(tmp_path / "a.json")
    for one in (prof, opscope.load(prof.save(tmp_path / "a.opscope")), opscope.load(tmp_path / "a.json")):
        first_of(one, "graph_break", f"({line_of(clipped, 'if x')}): clipped")


@pytest.mark.skipif(
    not torch_is_at_least("2.13"), reason="torch 2.9 keeps no record of a function it gave up"
)
def test_a_graph_break_in_a_loop_and_none_once_it_is_gone(compiled):
    def chatty(x):
        for _ in range(3):
            x = x @ x
            print(end="")
        return x

    function, x = compiled(chatty), torch.zeros(256, 256)
    function(x)
    finding = first_of(recorded(lambda: function(x)), "graph_break", f"({line_of(chatty, 'print')}): chatty")
    assert "runs uncompiled" in finding.detail
    torch.compiler.reset()
    assert recorded(trainer(compiled(nn.Linear(256, 512)))).explain() == []


@pytest.mark.slow
def test_a_graph_break_is_known_after_many_more_compilations(compiled):
    def broken(x):
        torch._dynamo.graph_break()
        return x.cos()

    with opscope.profile() as prof:
        compiled(lambda x: broken(x.sin()))(torch.ones(2))
        for number in range(66):
            compiled(eval(f"lambda x: x + {number}"))(torch.ones(2))
    assert any(record.break_reason for record in prof.trace.info.context.compilations)


def test_a_leak_in_a_list(native, tmp_path):
    step, history = trainer(), []

    def remember():
        output = step().detach()
        history.append(output * 2)

    prof = opscope.load(recorded(remember).save(tmp_path / "a.opscope"))
    finding = first_of(prof, "memory_leak", f"({line_of(remember, 'append')}): remember")
    assert (finding.share, finding.bytes_per_step) == (0, 256 * 256 * 4)


def test_a_leak_through_a_graph_that_is_kept(profiler):
    model, x, total = nn.Linear(256, 256), torch.randn(256, 256), [0]

    def evaluate():
        total[0] = total[0] + model(x).tanh().sum()

    assert first_of(recorded(evaluate), "memory_leak", ": evaluate").bytes_per_step >= 256 * 256 * 4


def test_a_leak_in_a_tensor_that_is_replaced_by_a_longer_one(native):
    step, history = trainer(), [torch.ones(1, 256)]

    def remember():
        history[0] = torch.cat([history[0], step().detach()])

    leak = first_of(recorded(remember), "memory_leak", ": remember")
    assert round(leak.bytes_per_step / 1024) == 256


def test_a_small_leak_among_batches_of_any_size(native):
    model, kept = nn.Linear(512, 512), []
    batches = DataLoader([torch.ones(4, length, 512) for length in range(60, 0, -5)], batch_size=None)
    with opscope.profile(**EVERYTHING) as prof, torch.no_grad():
        for batch in batches:
            hidden = model(batch)
            kept.append(hidden.mean(1))
    assert [one.bytes_per_step for one in prof.explain() if one.cause == "memory_leak"] == [4 * 512 * 4]


@pytest.mark.parametrize(
    ("has_backward", "options"), [(False, {}), (True, {}), (True, {"with_stack": False})], ids=str
)
def test_the_layers_of_one_pass_are_not_steps(has_backward, options, profiler):
    model = nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.GELU()) for _ in range(12)))
    x = torch.ones(64, 256)
    with opscope.profile(**EVERYTHING | options) as prof:
        output = model(x)
        if has_backward:
            output.sum().backward()
    assert len(prof.steps()) == 1
    assert "memory_leak" not in [one.cause for one in prof.explain()]


def test_the_recorders_first_look_at_a_model_is_not_blamed_on_its_caller(native, tmp_path):
    model = nn.Linear(8, 8)
    model.unused = nn.ModuleList(nn.Linear(1, 1) for _ in range(2000))
    prof = opscope.load(recorded(lambda: model(torch.ones(8)), steps=1).save(tmp_path / "a.opscope"))
    assert "python" not in [one.cause for one in prof.explain()]


def test_a_loop_over_like_layers_has_a_step_for_each_pass(profiler):
    model, x = nn.Sequential(*(nn.Linear(64, 64) for _ in range(5))), torch.ones(8, 64)
    assert len(recorded(lambda: model(x), steps=7).steps()) == 7


def test_a_function_with_a_part_of_the_cost_says_so(native):
    step = trainer()

    def log():
        sum(range(3_000_000))

    def save():
        sum(range(1_000_000))

    detail = first_of(recorded(lambda: (step(), log(), save())), "python", ": log").detail
    assert detail.startswith("This place takes ") and detail.endswith(": save.")


def healthy_cnn():
    layers = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3)
    step = trainer(nn.Sequential(*layers), torch.randn(16, 3, 32, 32))
    batches = DataLoader(TensorDataset(torch.randn(128, 3, 32, 32)), batch_size=16)
    return lambda: [step(batch).mean().item() for (batch,) in batches]


def healthy_transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    step = trainer(nn.TransformerEncoder(layer, 2), torch.randn(8, 64, 128))
    return lambda: [step().mean().item() for _ in range(8)]


def healthy_with_a_slow_start_a_stall_and_a_ring_of_outputs():
    step, last = trainer(), deque(maxlen=1)

    def work():
        time.sleep(0.2)
        for number in range(12):
            last.append(step().detach().clone())
            time.sleep(0.2 if number == 6 else 0)

    return work


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["plain", "everything"])
@pytest.mark.parametrize(
    "job", [healthy_cnn, healthy_transformer, healthy_with_a_slow_start_a_stall_and_a_ring_of_outputs]
)
def test_a_healthy_job_has_no_findings(job, options):
    prof = recorded(job(), steps=1, **options)
    assert prof.explain() == [], prof.explain()
    assert "No findings" in str(prof.explain())


def test_run_ends_with_findings_and_the_command_has_them_as_json(tmp_path, capsys):
    script = """
        import time, torch
        def log_metrics():
            time.sleep(0.03)
        weight = torch.ones(8, requires_grad=True)
        for _ in range(6):
            weight.sum().backward()
            log_metrics()
    """
    write(tmp_path, {"train.py": script})
    printed = python("-m", "opscope", "run", "train.py", cwd=tmp_path).stderr
    assert ". waiting, " in printed.partition("Why the steps are slow")[2]
    assert main(["explain", str(tmp_path / "train.opscope"), "--format", "json"]) == 0
    explained = json.loads(capsys.readouterr().out)
    (finding,) = (finding for finding in explained["findings"] if finding["where"] != "the machine")
    assert finding.keys() >= {"cause", "share", "where", "advice", "saving"}
    assert (finding["cause"], finding["where"]) == ("waiting", "train.py(3): log_metrics")
    assert explained["lines"][0]["where"] == finding["where"]


def test_an_empty_or_partial_profile():
    assert opscope.Profile(opscope.Trace()).explain() == []
    with pytest.warns(opscope.ProfilerWarning):
        prof = recorded(trainer(), max_events=500)
    assert "Partial profile" in str(prof.explain())
    assert json.loads(prof.explain().to_json())["partial"]
