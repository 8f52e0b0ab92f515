"""Modules and memory under checkpoints, sharding, frameworks' entry points and the compiler."""

import gc
import json

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import opscope
from opscope.cli import main
from support import run_code, torch_is_at_least

EVERYTHING = {"with_stack": True, "profile_memory": True, "record_shapes": True, "with_flops": True}


def rows_of(prof):
    return {row.name: row for row in prof.modules()}


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (
            lambda: nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, (3, 1), dilation=2)),
            (2, 3, 17, 16),
        ),
        (lambda: nn.Sequential(nn.Conv1d(3, 8, 5), nn.ConvTranspose1d(8, 4, 3, stride=2)), (2, 3, 20)),
        (lambda: nn.Sequential(nn.Conv3d(2, 4, 3), nn.Flatten(), nn.Linear(32, 3)), (2, 2, 4, 4, 4)),
        (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 6, 16)),
    ],
)
@pytest.mark.parametrize("is_autocast", [False, True])
def test_a_modules_flops_are_flop_counters(make, shape, is_autocast, profiler):
    model, x = make(), torch.randn(shape)

    def step():
        with sdpa_kernel(SDPBackend.MATH), torch.autocast("cpu", enabled=is_autocast):
            output = model(x)
        output.sum().backward()

    with FlopCounterMode(display=False) as counter:
        step()
    with opscope.profile(with_stack=True, with_flops=True) as prof:
        step()
    assert prof.modules()[0].flops == counter.get_total_flops()


def test_fused_attention_and_groups_are_counted_too():
    class Attend(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x)

    x = torch.randn(2, 4, 16, 8, requires_grad=True)
    with opscope.profile(with_stack=True, with_flops=True) as prof:
        Attend()(x).sum().backward()
        nn.Conv2d(4, 4, 1, groups=4)(x).sum().backward()
    assert rows_of(prof)["Attend"].flops == (2 + 5) * 2 * (2 * 4 * 16 * 16 * 8)
    assert rows_of(prof)["Conv2d"].flops == 3 * 2 * x.numel()


def test_the_op_at_which_a_checkpoint_stops_recomputing_has_no_flops(profiler):
    class Net(nn.Sequential):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    net, x = Net(nn.Linear(8, 8), nn.Linear(8, 8)), torch.ones(8, 8, requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        net(x).sum().backward()
    with opscope.profile(with_stack=True, with_flops=True) as prof:
        net(x).sum().backward()
    assert prof.modules()[0].flops == counter.get_total_flops()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_what_a_checkpoint_recomputes_goes_to_the_layer_that_ran_again(is_reentrant, profiler):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.drop = nn.Linear(64, 64), nn.Linear(64, 64), nn.Dropout()

        def block(self, x):
            return self.drop(self.second(self.first(x) @ x))

        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=is_reentrant)

    net, x = Net(), torch.randn(64, 64, requires_grad=True)
    net(x).sum().backward()
    with opscope.profile(**EVERYTHING) as prof:
        net(x).sum().backward()
    products = {name: row.flops / (2 * 64**3) for name, row in rows_of(prof).items()}
    assert products == {"Net": 12, "first": 4, "second": 4, "drop": 0}
    assert {row.calls for row in prof.modules()} == {1}


class Task(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Sequential(nn.Linear(8, 8)), nn.Sequential(nn.Linear(8, 8))

    def training_step(self):
        return self.decoder(self.encoder(torch.ones(8))).sum()


def test_names_under_a_method_other_than_forward(profiler):
    task = Task()
    with opscope.profile(with_stack=True) as prof:
        task.training_step()
    assert list(rows_of(prof)) == ["Task", "encoder", "encoder.0", "decoder", "decoder.0"]


def test_models_of_one_shape_keep_apart(native):
    with opscope.profile(with_stack=True) as prof:
        Task().training_step()
    assert list(rows_of(prof)) == ["Sequential#1", "Sequential#1.0", "Sequential#2", "Sequential#2.0"]


@pytest.mark.parametrize(("kind", "options", "copies"), [("Adam", {}, 2), ("SGD", {"momentum": 0.9}, 1)])
def test_the_state_of_an_optimizer_that_is_gone(kind, options, copies, profiler):
    model = nn.Sequential(nn.Linear(64, 128, bias=False), nn.Linear(128, 256, bias=False))

    def train():
        optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.1, **options)
        for _ in range(2):
            model(torch.ones(64)).sum().backward()
            optimizer.step()

    with opscope.profile(**EVERYTHING) as prof:
        train()
        gc.collect()
    state = {
        module.path: roles["optimizer_state"]
        for module, roles in prof.memory().peak_by_module().items()
        if module
    }
    assert (state["0"], state["1"]) == (copies * 64 * 128 * 4, copies * 128 * 256 * 4)


@pytest.mark.slow
@pytest.mark.skipif(not torch_is_at_least("2.9"), reason="torch 2.6 cannot shard on a CPU")
def test_sharded_parameters(tmp_path):
    code = f"""
        import json, os, torch, opscope, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
        mesh = dist.init_device_mesh("cpu", (4,))
        plan = {{"0": ColwiseParallel()}}
        for shard in (lambda m: fully_shard(m, mesh=mesh), lambda m: parallelize_module(m, mesh, plan)):
            model = shard(torch.nn.Sequential(torch.nn.Linear(256, 512, bias=False)))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(2):
                with opscope.profile(**{EVERYTHING}) as prof:
                    model(torch.ones(4, 256)).sum().backward()
                    optimizer.step()
            print(json.dumps(prof.memory().peak_by_role() | {{"flops": prof.modules()[0].flops}}))
    """
    gathered, split = map(json.loads, run_code(code).stdout.splitlines())
    shard = 256 * 512 * 4 // 4
    assert split["parameter"] == shard and gathered["parameter"] >= 5 * shard
    assert split["optimizer_state"] == gathered["optimizer_state"] == pytest.approx(2 * shard, abs=8)
    assert 4 * split["flops"] == gathered["flops"] == 2 * 2 * 4 * 256 * 512


def test_a_module_that_is_made_for_each_call_has_one_row_under_its_caller(native):
    class Net(nn.Module):
        def forward(self, x):
            return nn.MSELoss()(x, x)

    net = Net()
    with opscope.profile(with_stack=True) as prof:
        for _ in range(5):
            net(torch.ones(4))
    assert [(row.name, row.depth, row.calls) for row in prof.modules()] == [
        ("Net", 0, 5),
        ("Net.<MSELoss>", 1, 5),
    ]


@pytest.mark.parametrize("offset", [0, 64])
def test_weights_that_are_slices_of_one_storage_count_once(offset, profiler):
    size, model = 256 * 256 * 4, nn.Sequential(*(nn.Linear(256, 256, False, "meta") for _ in range(2)))
    gc.collect()  # an earlier test's file would count until it is freed
    with opscope.profile(**EVERYTHING) as prof, torch.no_grad():
        file = torch.empty(offset + 2 * size, dtype=torch.uint8).untyped_storage()
        for start, layer in zip((offset, offset + size), model, strict=True):
            layer.weight = nn.Parameter(torch.empty(0).set_(file[start : start + size], 0, (256, 256)))
        model(torch.ones(1, 256))
    assert prof.memory().peak_by_role()["parameter"] == 2 * size
    assert 2 * size <= prof.memory().peak < 2 * size + 10_000


def test_a_cut_keeps_the_memory_that_was_live_at_its_start(tmp_path, capsys):
    model, kept = nn.Linear(64, 64, bias=False), []
    with opscope.profile(**EVERYTHING) as prof:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(6):
            kept.append(model(torch.ones(64, 64)))
            kept[-1].sum().backward()
            optimizer.step()
        del optimizer
    path, peaks = str(prof.save(tmp_path / "a")), []
    for cut in ([], ["--steps", "5:6"]):
        assert main(["report", path, "--by", "memory", "--format", "json", *cut]) == 0
        peaks.append({row["role"]: row["peak"] for row in json.loads(capsys.readouterr().out)})
    assert all(
        peaks[1][role] == peaks[0][role] > 0 for role in ("activation", "optimizer_state", "parameter")
    )
