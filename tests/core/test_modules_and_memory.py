import gc
import json
import weakref

import pytest
import torch
from torch import nn

import opscope
from opscope.trace.identity import ClassId, InstanceId

pytestmark = pytest.mark.usefixtures("profiler")
EVERYTHING = {"profile_memory": True, "record_shapes": True, "with_stack": True}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(500, 64)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 2, 96, batch_first=True), 2)
        self.encoder.layers[1].linear1 = self.encoder.layers[0].linear1
        self.head = nn.Linear(64, 500, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens)))


@pytest.fixture
def tokens():
    return torch.randint(500, (4, 16))


def nbytes(tensors):
    return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())


def test_pointers_paths_and_backward_ops(tokens):
    model = Transformer()
    with opscope.profile(with_stack=True, with_flops=True) as prof:
        model.encoder.layers[0].norm1(torch.ones(64))  # called before what contains it
        model(tokens).sum().backward()
    modules = dict(model.named_modules())
    seen = {event.module for event in prof.events()} - {None}
    assert {"embed", "head", "encoder.layers.0.norm1", "encoder.layers.1.self_attn"} <= {
        info.path for info in seen
    }
    for info in seen:
        module = modules[info.path]
        assert (info.self_ptr, info.cls_ptr, info.cls_name) == (
            id(module),
            id(type(module)),
            type(module).__name__,
        )
    by_name = {event.name: event for event in reversed(prof.events())}
    assert (by_name["aten::embedding_dense_backward"].module.path, by_name["MmBackward0"].module.path) == (
        "embed",
        "head",
    )
    assert by_name["SumBackward0"].module is None
    (tied,), (embedding,) = (
        by_name["MmBackward0"].module.parameters,
        by_name["aten::embedding"].module.parameters,
    )
    assert tied == embedding
    assert (tied.value.storage, tied.grad.storage) == (
        model.head.weight.data_ptr(),
        model.head.weight.grad.data_ptr(),
    )

    rows = {row.name: row for row in prof.modules()}
    assert (rows["encoder.layers.0.linear1"].calls, rows["encoder.layers"].calls) == (2, 0)
    assert rows["head"].flops == 3 * 2 * 64 * 64 * 500
    assert rows["Transformer"].backward_time == pytest.approx(
        sum(rows[name].backward_time for name in ("embed", "encoder", "head"))
    )
    assert 0 < rows["encoder.layers"].forward_time < rows["Transformer"].forward_time
    assert {row.name: row.calls for row in prof.modules(by_class=True)}["Linear"] == 5
    assert "    encoder.layers (ModuleList)" in prof.modules().table()


def test_identities_of_different_types_differ():
    assert InstanceId(8) == 8 == ClassId(8)
    assert len({InstanceId(8), ClassId(8), InstanceId(8, generation=1)}) == 3


def test_a_reused_address_is_a_new_module_and_nothing_is_kept_alive(native, x):
    references = []
    with opscope.profile(**EVERYTHING) as prof:
        for _ in range(30):
            layer = nn.Linear(8, 8)
            layer(x)
            references += [weakref.ref(layer), weakref.ref(layer.weight)]
            del layer
            assert not any(reference() is not None for reference in references)
    infos = {event.module for event in prof.events() if event.name == "aten::linear"}
    assert len({int(info.self_ptr) for info in infos}) < len(infos) == 30
    assert len({info.parameters[0].value.tensor for info in infos}) == 30


def test_a_module_is_one_across_cycles(x):
    layer = nn.Linear(8, 8)
    with opscope.profile(
        with_stack=True, acc_events=True, schedule=opscope.schedule(wait=1, warmup=0, active=1)
    ) as prof:
        for _ in range(6):
            layer(x)
            prof.step()
    assert [row.calls for row in prof.modules()] == [3]


def test_compiling_is_unchanged(x):
    model, graphs = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), []
    compiled = torch.compile(
        lambda x: model(x), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    compiled(x)
    with opscope.profile(**EVERYTHING):
        compiled(x)
    assert len(graphs) == 1


@pytest.mark.parametrize("warm_steps", [0, 1])
@pytest.mark.parametrize("zero_first", [False, True])
@pytest.mark.parametrize(
    "make", [torch.optim.Adam, lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9)]
)
def test_bytes_by_role_are_the_tensors_own(make, zero_first, warm_steps, tokens):
    model = Transformer()
    optimizer = make(model.parameters())

    def step():
        loss = model(tokens).square().mean()
        if zero_first:
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if not zero_first:
            optimizer.zero_grad()

    for _ in range(warm_steps):
        step()
    gc.collect()
    with opscope.profile(**EVERYTHING) as prof:
        step()
        step()
    memory, weights = prof.memory(), nbytes(model.parameters())
    peaks = memory.peak_by_role()
    state = nbytes(tensor for kept in optimizer.state.values() for tensor in kept.values())
    assert [peaks["parameter"], peaks["gradient"], peaks["optimizer_state"]] == pytest.approx(
        [weights, weights, state], rel=0.01
    )
    assert peaks["input"] >= tokens.nbytes
    assert peaks["activation"] > 4 * 16 * 500 * 4
    by_module = memory.peak_by_module()
    assert sum(sum(sizes.values()) for sizes in by_module.values()) == memory.peak
    assert sum(memory.timeline(max_points=20).bytes_by_role.values()).max() == memory.peak
    assert [
        sizes["parameter"] for module, sizes in by_module.items() if module and module.path == "embed"
    ] == [500 * 64 * 4]
    info = next(event.optimizer for event in prof.events() if event.name.startswith("Optimizer.step"))
    assert (info.self_ptr, len(info.parameters)) == (id(optimizer), len(optimizer.state))
    assert [name for name, _ in info.parameters[0].state] == list(optimizer.state[model.embed.weight])


@pytest.mark.filterwarnings("ignore")
def test_agrees_with_torchs_categorised_timeline(tmp_path):
    model, batch = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8)), torch.randn(32, 64)
    optimizer = torch.optim.Adam(model.parameters())

    def record(make):
        with make(activities=[torch.profiler.ProfilerActivity.CPU], **EVERYTHING) as prof:
            for _ in range(2):
                model(batch).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
        return prof

    ours = record(opscope.profile).memory().peak_by_role()
    record(torch.profiler.profile).export_memory_timeline(str(tmp_path / "timeline.json"), "cpu")
    theirs = torch.tensor(json.loads((tmp_path / "timeline.json").read_text())[1]).max(0).values.tolist()
    from torch.profiler._memory_profiler import _CATEGORY_TO_INDEX, Category

    theirs = {
        role: theirs[_CATEGORY_TO_INDEX[Category[role.upper()]] + 1]
        for role in ("parameter", "gradient", "optimizer_state")
    }
    assert [ours["gradient"], ours["optimizer_state"]] == pytest.approx(
        [theirs["gradient"], theirs["optimizer_state"]], rel=0.01
    )
    assert ours["parameter"] == nbytes(model.parameters())
    scratch = model[0].weight.nbytes  # torch takes a scratch tensor of Adam's first step for a parameter
    assert theirs["parameter"] in (ours["parameter"], ours["parameter"] + scratch)


def test_lifetimes_views_and_counters(tmp_path):
    old = torch.ones(1000)
    with opscope.profile(**EVERYTHING) as prof:
        kept = old[:500] + old[500:]
    lifetimes = {
        (one.storage, one.nbytes, one.role, one.start_us is None, one.end_us)
        for one in prof.memory().allocations()
    }
    assert lifetimes == {
        (old.data_ptr(), 4000, "input", True, None),
        (kept.data_ptr(), 2000, "unknown", False, None),
    }
    prof.export_chrome_trace(tmp_path / "trace.json")
    counters = [
        event["args"]
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if event["ph"] == "C"
    ]
    assert [sum(sizes.values()) for sizes in counters] == [4000, 6000]


def test_errors_name_the_missing_options():
    with opscope.profile(record_shapes=True) as prof:
        pass
    with pytest.raises(opscope.ProfilerError, match="profile_memory=True, with_stack=True"):
        prof.memory()
    with pytest.raises(opscope.ProfilerError, match="with_stack=True"):
        prof.modules()
    with opscope.profile(**EVERYTHING) as empty:
        pass
    assert (empty.memory().peak, list(empty.modules())) == (0, [])
