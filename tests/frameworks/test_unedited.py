"""Frameworks' own profiling code, under stock torch and under `--fast`. `nox -s frameworks` installs them."""

import json
from importlib.util import find_spec

import pytest

import opscope
from support import python, torch_is_at_least, write

pytestmark = [
    pytest.mark.usefixtures("native"),
    pytest.mark.skipif(not torch_is_at_least("2.13"), reason="--fast needs torch 2.13"),
]
START = """
import json, os, sys, torch
torch.manual_seed(0)
found, recorders = {}, set()

def rows(averages):
    return sorted((row.key, row.count, str(row.input_shapes)) for row in averages)

def note_recorder(prof):
    recorders.add(type(prof.profiler).__name__)
"""
END = """
print(json.dumps([found, sorted(recorders)]), flush=True)
"""
LIGHTNING = """
import lightning
from lightning.pytorch.profilers import PyTorchProfiler

class Model(lightning.LightningModule):
    def __init__(self, fails_at):
        super().__init__()
        self.net, self.fails_at = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()), fails_at

    def training_step(self, batch, index):
        if index == 3 and self.trainer.profiler.profiler.profiler:
            note_recorder(self.trainer.profiler.profiler)
        if index == self.fails_at:
            raise ValueError("planted")
        return self.net(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

def fit(name, steps, fails_at=None, **options):
    profiler = PyTorchProfiler(dirpath=name, filename="profile", **options)
    trainer = lightning.Trainer(
        profiler=profiler, max_steps=steps, accelerator="cpu", logger=False, enable_checkpointing=False,
        enable_progress_bar=False, enable_model_summary=False,
    )
    try:
        trainer.fit(Model(fails_at), torch.utils.data.DataLoader(torch.ones(32, 4), batch_size=2))
    except ValueError as error:
        found[name] = str(error)
    else:
        found[name] = [rows(profiler.function_events.key_averages(True)), len(os.listdir(name))]

fit("whole", 8, record_shapes=True)
fit("default", 8)
fit("short", 2)
fit("stopped in warm-up", 6, schedule=torch.profiler.schedule(wait=1, warmup=9, active=2))
fit("failing", 8, fails_at=3)
if recorders == {"FastProfile"}:  # stock torch 2.16 crashes here
    fit("after the failure", 8)
    assert found.pop("after the failure") == found["default"]
"""
ACCELERATE = """
from accelerate import Accelerator, ProfileKwargs

def run(name, steps, **options):
    accelerator = Accelerator(cpu=True, kwargs_handlers=[ProfileKwargs(output_trace_dir=name, **options)])
    model = accelerator.prepare(torch.nn.Linear(4, 4))
    with accelerator.profile() as prof:
        for _ in range(steps):
            accelerator.backward(model(torch.ones(2, 4)).sum())
            prof.step()
    note_recorder(prof)
    events = json.load(open(f"{name}/profile_0.json"))["traceEvents"]
    found[name] = [rows(prof.key_averages(True)), sorted(one["name"] for one in events if one.get("cat") == "cpu_op")]

run("plain", 3, activities=["cpu"], record_shapes=True, with_flops=True)
run("scheduled", 4, activities=["cpu"], schedule_option={"wait": 1, "warmup": 1, "active": 2, "repeat": 1})
"""
TENSORBOARD = """
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator

model = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(8, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with torch.profiler.profile(
    activities=[torch.profiler.ProfilerActivity.CPU],
    schedule=torch.profiler.schedule(wait=1, warmup=1, active=2, repeat=1),
    on_trace_ready=torch.profiler.tensorboard_trace_handler("logs", "worker", use_gzip=True),
    record_shapes=True, profile_memory=True, with_stack=True,
) as prof:
    for batch in torch.utils.data.DataLoader(torch.ones(10, 1, 4, 4), batch_size=2):
        model(batch).sum().backward()
        optimizer.step()
        prof.step()
note_recorder(prof)
(name,) = os.listdir("logs")
data = RunProfileData.parse("worker", "1", f"logs/{name}", None)
run = RunGenerator("worker", "1", data).generate_run_profile()

def modules(shown):
    return [(one["name"], one["occurences"], one["operators"], modules(one["children"])) for one in shown]

found = {
    "views": [view.name for view in run.views],
    "steps": data.steps_names,
    "operators": sorted((row["name"], row["calls"]) for row in run.operation_table_by_name["data"]),
    "shapes": sorted((row["name"], row["input_shape"]) for row in run.operation_table_by_name_input["data"]),
    "modules": modules(run.get_module_view()["data"]),
    "memory": sorted(row[:4:3] for row in run.get_memory_stats()["rows"]["CPU"]),
}
"""
TRAINER = """
import torch, transformers

config = transformers.BertConfig(
    vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)
examples = [{"input_ids": torch.arange(8), "labels": number % 2} for number in range(64)]
arguments = transformers.TrainingArguments(
    "out", max_steps=16, per_device_train_batch_size=2, report_to=[], save_strategy="no", use_cpu=True
)
transformers.Trainer(transformers.BertForSequenceClassification(config), arguments, train_dataset=examples).train()
"""


def needs(module):
    return pytest.mark.skipif(find_spec(module) is None, reason=f"{module} is not installed")


def outcome(folder, code, *launcher):
    write(folder, {"job.py": START + code + END})
    return json.loads(python(*launcher, "job.py", cwd=folder).stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(LIGHTNING, id="lightning", marks=needs("lightning")),
        pytest.param(ACCELERATE, id="accelerate", marks=needs("accelerate")),
        pytest.param(TENSORBOARD, id="tensorboard", marks=needs("torch_tb_profiler")),
    ],
)
def test_fast_gives_what_stock_torch_gives(code, tmp_path):
    # After a failed fit, stock torch 2.13 crashes as the interpreter exits.
    stock, _ = outcome(tmp_path / "stock", code + "import atexit; atexit.register(os._exit, 0)")
    fast, recorders = outcome(tmp_path / "fast", code, "-m", "compat.run", "--fast")
    assert recorders == ["FastProfile"]
    assert "aten::addmm" in str(stock)
    assert fast == stock


@needs("transformers")
def test_three_steps_of_a_hugging_face_trainer(tmp_path):
    write(tmp_path, {"job.py": TRAINER})
    python("-m", "opscope", "run", "--steps", "10:13", "job.py", cwd=tmp_path, HF_HUB_OFFLINE=1)
    counts = {row.key: row.count for row in opscope.load(tmp_path / "job.opscope").key_averages()}
    assert (
        counts["ProfilerStep*"]
        == counts["Optimizer.step#AdamW.step"]
        == counts["aten::cross_entropy_loss"]
        == 3
    )
