"""Healthy jobs under frameworks have no findings, and their modules have names of their own."""

import pytest

import opscope
from support import python, write

LIGHTNING = """
    import lightning, torch
    from torch import nn

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Sequential(nn.Linear(512, 1024), nn.ReLU())
            self.decoder = nn.Sequential(nn.Linear(1024, 512))

        def training_step(self, batch, index):
            loss = (self.decoder(self.encoder(batch)) - batch).square().mean()
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(max_steps=15, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Task(), torch.utils.data.DataLoader(torch.randn(4096, 512), batch_size=256))
"""
TRANSFORMERS = """
    import torch, transformers

    sizes = dict(hidden_size=128, num_hidden_layers=2, num_attention_heads=4, intermediate_size=512, vocab_size=500)
    model = transformers.BertForMaskedLM(transformers.BertConfig(**sizes))
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(500, (128, 64))]
    options = dict(max_steps=15, logging_steps=5, use_cpu=True, report_to=[], save_strategy="no")
    transformers.Trainer(model, transformers.TrainingArguments("out", **options), train_dataset=rows).train()
"""


@pytest.mark.parametrize("options", [[], ["--all"]], ids=["plain", "everything"])
@pytest.mark.parametrize(
    ("package", "script", "module"),
    [("lightning", LIGHTNING, "decoder.0"), ("transformers", TRANSFORMERS, "bert.encoder.layer.1")],
    ids=["lightning", "transformers"],
)
def test_a_healthy_job(package, script, module, options, tmp_path):
    pytest.importorskip(package)
    write(tmp_path, {"train.py": script})
    python("-m", "opscope", "run", *options, "train.py", cwd=tmp_path, OMP_NUM_THREADS=1)
    prof = opscope.load(tmp_path / "train.opscope")
    assert {finding.cause for finding in prof.explain()} <= {"cpu_contention", "slow_optimizer"}
    assert len(prof.steps()) == 15
    assert all(step.forward_us and step.backward_us and step.optimizer_us for step in prof.steps())
    if options:
        assert module in [row.name for row in prof.modules()]


def test_a_lightning_module_around_one_model(tmp_path):
    pytest.importorskip("lightning")
    write(
        tmp_path,
        {"train.py": LIGHTNING.replace("self.decoder(self.encoder(batch)) - batch", "self.encoder(batch)")},
    )
    python("-m", "opscope", "run", "--stack", "train.py", cwd=tmp_path, OMP_NUM_THREADS=1)
    names = [row.name for row in opscope.load(tmp_path / "train.opscope").modules()]
    assert names == ["Task", "encoder", "encoder.0", "encoder.1"]
