"""Both activity profilers against torch.profiler, on whole training steps."""

import gc
from collections import Counter

import pytest
import torch
from torch import nn

import opscope
from opscope.formats.table import Layout, render
from support import torch_is_at_least

CPU = [torch.profiler.ProfilerActivity.CPU]
# torch 2.4 compares times as floats, so it gives allocations near the edge of an op to its neighbour.
MEMORY_IS_EXACT = torch_is_at_least("2.13")
OPTIONS = {"activities": CPU, "record_shapes": True, "with_flops": True, "profile_memory": MEMORY_IS_EXACT}


def training(model, batches, optimizer=torch.optim.Adam, run=None):
    optimizer = optimizer(model.parameters(), lr=0.01)

    def step():
        for batch in batches:
            with torch.profiler.record_function("forward"):
                output = (run or model)(batch)
            (output[0] if isinstance(output, tuple) else output).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def compiled():
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))
    return training(model, [torch.randn(4, 8)], run=torch.compile(model, backend="aot_eager"))


MODELS = {
    "attention": lambda: training(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), [torch.randn(2, 5, 16)]
    ),
    "rnn": lambda: training(nn.LSTM(8, 8, num_layers=2), [torch.randn(5, 2, 8)], torch.optim.RMSprop),
    "convolution": lambda: training(
        nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, stride=2), nn.MaxPool2d(2)
        ),
        [torch.randn(2, 4, 12, 12)],
    ),
    "embedding": lambda: training(
        nn.Embedding(50, 8, sparse=True), [torch.randint(50, (4, 3))], torch.optim.SGD
    ),
    "dataloader": lambda: training(
        nn.Linear(8, 2), torch.utils.data.DataLoader(torch.randn(12, 8), batch_size=5)
    ),
    "compiled": compiled,
}


def recorded(make, step):
    gc.collect()
    with make(**OPTIONS) as prof:
        step()
    return prof


def summary(rows):
    return [
        (
            row.key,
            str(row.input_shapes),
            row.count,
            row.flops,
            row.cpu_memory_usage,
            row.self_cpu_memory_usage,
        )
        for row in rows
    ]


def details(events):
    return Counter(
        (
            *(event.name, event.cpu_parent and event.cpu_parent.name, len(event.cpu_children), event.scope),
            *(event.sequence_nr >= 0, str(event.concrete_inputs or []) if "Backward" in event.name else ""),
        )
        for event in events
    )


@pytest.mark.parametrize("model", MODELS)
def test_rows_and_tree_equal_torchs(model, profiler):
    step = MODELS[model]()
    step()
    recorded(
        torch.profiler.profile, step
    )  # from here on, torch's allocator knows every block that a step frees
    theirs, ours = recorded(torch.profiler.profile, step), recorded(opscope.profile, step)
    assert ours.trace.profiler == profiler
    for by_shape in (False, True):
        assert summary(ours.key_averages(by_shape)) == summary(theirs.key_averages(by_shape))
    assert details(ours.events()) == details(theirs.events())
    assert ours.events().total_average().count == theirs.events().total_average().count


def test_inputs_equal_torchs(profiler, x):
    def work():
        torch.cat([x, x], 1).sum([0, 1], keepdim=True).add(2.5, alpha=3).clamp(max=float("inf")).to(
            torch.int32
        )

    def inputs(prof):
        names = ("name", "input_shapes", "concrete_inputs", "input_dtypes", "structured_input_strides")
        return [
            [getattr(event, name) for name in names if hasattr(theirs.events()[0], name)]
            for event in prof.events()
            if event.name != "[memory]"
        ]

    theirs, ours = recorded(torch.profiler.profile, work), recorded(opscope.profile, work)
    assert inputs(ours) == inputs(theirs)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"sort_by": "self_cpu_time_total", "row_limit": 5},
        {"sort_by": "cuda_time_total", "row_limit": -1, "header": "title"},
        {
            "sort_by": "count",
            "top_level_events_only": True,
            "max_name_column_width": 20,
            "max_shapes_column_width": 12,
        },
    ],
)
def test_table_text_equals_torchs_for_the_same_rows(arguments):
    rows = recorded(torch.profiler.profile, MODELS["convolution"]()).key_averages(group_by_input_shape=True)
    layout = Layout(
        **{name: value for name, value in arguments.items() if name not in ("sort_by", "row_limit")}
    )
    ours = render(
        rows, arguments.get("sort_by"), arguments.get("row_limit", 100), layout, MEMORY_IS_EXACT, True
    )
    assert ours.lower() == rows.table(**arguments).lower()  # torch 2.4 writes Kb


def test_both_profilers_give_the_same_stacks(monkeypatch):
    step, stacks = MODELS["attention"](), {}
    step()
    for name in ("native", "kineto"):
        monkeypatch.setenv("OPSCOPE_PROFILER", name)
        with opscope.profile(with_stack=True) as prof:
            step()
        stacks[name] = [
            (event.name, [frame for frame in event.stack if "torch/nn" in frame or "nn.Module" in frame])
            for event in prof.events()
        ]
    assert stacks["native"] == stacks["kineto"]
    assert any("nn.Module: Linear_1" in stack for name, stack in stacks["native"] if name == "AddmmBackward0")
