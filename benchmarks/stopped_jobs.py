"""The verdicts on jobs that stop, under default settings: healthy pauses, and the saving from checkpointing."""

import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Results, in_new_process, run_child

PAUSE_SECONDS = 12
PAUSES = (
    "evaluation",
    "sleep",
    "checkpoint",
    "slow_batch",
    "slow_start",
    "final_evaluation",
    "holds_the_gil",
    "child_process",
    "python",
    "stopped",
)
MODELS = ("gpt2", "bert", "resnet", "encoder", "sequential")


def pausing(kind):
    import ctypes

    import torch

    torch.set_num_threads(1)
    model = torch.nn.Linear(64, 64)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)

    def repeat(work):
        end = time.monotonic() + PAUSE_SECONDS
        while time.monotonic() < end:
            work()
            time.sleep(0.002)

    def evaluate():
        with torch.no_grad():
            repeat(lambda: model(torch.ones(8, 64)))

    class Samples(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            time.sleep(PAUSE_SECONDS if kind == "slow_batch" and index == 20 else 0)
            return torch.ones(64)

    stop_and_go_on = f"kill -STOP {os.getpid()}; sleep {PAUSE_SECONDS}; kill -CONT {os.getpid()}"
    in_the_middle = {
        "evaluation": evaluate,
        "sleep": lambda: time.sleep(PAUSE_SECONDS),
        "checkpoint": lambda: repeat(lambda: torch.save(model.state_dict(), "model.pt")),
        "holds_the_gil": lambda: ctypes.PyDLL(None).sleep(PAUSE_SECONDS),
        "child_process": lambda: subprocess.run(["sleep", str(PAUSE_SECONDS)]),
        "python": lambda: repeat(lambda: sum(range(100_000))),
        "stopped": lambda: subprocess.run(stop_and_go_on, shell=True),
    }
    time.sleep(PAUSE_SECONDS if kind == "slow_start" else 0)
    for step, batch in enumerate(
        torch.utils.data.DataLoader(Samples(), num_workers=int(kind == "slow_batch"))
    ):
        model(batch).sum().backward()
        optimizer.step()
        if step == 20 and kind in in_the_middle:
            in_the_middle[kind]()
    if kind == "final_evaluation":
        evaluate()


def _model_and_batch(name):
    """Return a model, and a function that computes a loss."""
    import torch
    import torchvision
    import transformers

    if name in ("gpt2", "bert"):
        sizes = {"vocab_size": 1000, "hidden_size": 128, "num_hidden_layers": 8, "num_attention_heads": 4}
        if name == "gpt2":
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, use_cache=False))
        else:
            model = transformers.BertForMaskedLM(transformers.BertConfig(**sizes, intermediate_size=512))
        tokens = torch.randint(1000, (32, 128))
        return model, lambda: model(tokens, labels=tokens).loss
    if name == "resnet":
        model = torchvision.models.resnet50()
        return model, lambda: model(torch.ones(16, 3, 224, 224)).sum()
    if name == "encoder":
        model = torch.nn.TransformerEncoder(
            torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 6
        )
        return model, lambda: model(torch.ones(32, 128, 128)).sum()
    layers = (layer for _ in range(16) for layer in (torch.nn.Linear(128, 128), torch.nn.GELU()))
    model = torch.nn.Sequential(*layers)
    return model, lambda: model(torch.ones(32768, 128)).sum()


def one_step(name, room_bytes, advice=""):
    """Return the peak of tensors in a step that follows the advice. With `room_bytes`, run out of addresses instead."""
    import functools

    import torch
    from torch.utils.checkpoint import checkpoint, checkpoint_sequential

    torch.set_num_threads(1)
    model, loss = _model_and_batch(name)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    if int(room_bytes):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + int(room_bytes),) * 2)
        loss().backward()
    if segments := re.search(r"checkpoint_sequential\(it, (\d+)", advice):
        model.forward = functools.partial(checkpoint_sequential, model, int(segments[1]), use_reentrant=False)
    elif named := re.search(r"(\w+) modules? \((.*?)\)", advice):
        paths = re.escape(named[2]).replace(r"\*", r"\d+").replace(r",\ ", "|")
        for path, block in model.named_modules():
            if type(block).__name__ == named[1] and re.fullmatch(paths, path):
                block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)
    with torch.profiler.profile(profile_memory=True) as prof:
        loss().backward()
        optimizer.step()
    events = [event for event in prof.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return int(torch.tensor(changes).cumsum(0).max())


def findings_of(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        opscope = [sys.executable, "-m", "opscope"]
        job = [os.path.abspath(__file__), "--child", *map(str, arguments)]
        subprocess.run([*opscope, "run", "-o", "job", *job], cwd=folder, capture_output=True)
        command = [*opscope, "explain", "job", "--format", "json"]
        return json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)[
            "findings"
        ]


def error_of_prediction(name):
    """The job gets 70% of the memory that its step needs. The peer is torch.profiler's peak."""
    peak = in_new_process(__file__, "one_step", name, 0)
    finding = findings_of("one_step", name, round(0.7 * peak))[0]
    print(name, finding, file=sys.stderr)
    number, unit = re.search(r"lower the peak by about ([\d.]+) ([MG])B", finding["advice"]).groups()
    saved = peak - in_new_process(__file__, "one_step", name, 0, finding["detail"] + finding["advice"])
    return 100 * abs(float(number) * 2 ** {"M": 20, "G": 30}[unit] / saved - 1)


if __name__ == "__main__":
    run_child(pausing, one_step)
    results = Results()
    for name in MODELS:
        results.limit(f"{name}: error of the predicted saving", error_of_prediction(name), "%", at_most=15)
    with ThreadPoolExecutor(5) as pool:
        findings = pool.map(lambda kind: findings_of("pausing", kind), PAUSES)
        hangs = sum(finding["cause"] == "hang" for of_job in findings for finding in of_job)
    results.limit(f"hangs in {len(PAUSES)} healthy jobs with long pauses", hangs, "jobs", at_most=0)
    results.finish()
