"""Public programs, stand-in data for them, and the edits that plant a problem or follow a finding's advice."""

import pickle
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

REPOSITORIES = {
    "nanoGPT": ("https://github.com/karpathy/nanoGPT", "3adf61e154c3fe3fca428ad6bc3818b27a3b8291"),
    "examples": ("https://github.com/pytorch/examples", "77f55b912142e11fcfdf5b530231fb9c52f181e8"),
}


class Job(NamedTuple):
    folder: str
    command: str
    edits: tuple[tuple[str, str], ...] = ()
    """Each text of the script to replace, with its replacement."""
    environment: tuple[tuple[str, str], ...] = ()

    def edited(self, old, new):
        return self._replace(edits=(*self.edits, (old, new)))

    def with_options(self, options):
        return self._replace(command=f"{self.command} {options}")


_SMALL_GPT = (
    "--device=cpu --compile=False --n_layer=4 --n_head=4 --n_embd=128 --block_size=64 --batch_size=12"
)
NANO_GPT = Job(
    "nanoGPT",
    f"train.py {_SMALL_GPT} --dataset=random --gradient_accumulation_steps=1 --max_iters=40 --eval_iters=8",
)
MNIST = Job("examples/mnist", "main.py --epochs 1")
VAE = Job("examples/vae", "main.py --epochs 2")
WORDS = Job("examples/word_language_model", "main.py --data ../../words --epochs 2")
MNIST_RNN = Job("examples/mnist_rnn", "main.py --epochs 2")
GENERATE = Job("examples/word_language_model", "generate.py --data ../../words --words 400")
TRAINER = Job("programs", "trainer.py")
LIGHTNING = Job("programs", "autoencoder.py")

UNMODIFIED = {
    "nanoGPT train": NANO_GPT,
    "mnist": MNIST,
    "mnist_rnn": MNIST_RNN,
    "vae": VAE,
    "dcgan": Job("examples/dcgan", "main.py --dataset fake --niter 1 --ngf 8 --ndf 8 --batchSize 32"),
    "word LSTM": WORDS,
    "word Transformer": WORDS.with_options("--model Transformer --lr 1"),
    "word generate": GENERATE,
    "time sequence": Job(
        "examples/time_sequence_prediction",
        "train.py --steps 4",
        environment=(("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1"),),
    ),
    "regression": Job("examples/regression", "main.py"),
}
"""The order matters: `word generate` reads the model that the job before it saves."""

_STEP = "    scaler.update()\n"
PLANTED = {
    ("periodic_work", "nanoGPT"): (
        NANO_GPT.with_options("--eval_interval=4"),
        NANO_GPT.with_options("--eval_interval=40"),
    ),
    ("anomaly_detection", "nanoGPT"): (
        NANO_GPT.edited("iter_num = 0\n", "iter_num = 0\ntorch.autograd.set_detect_anomaly(True)\n"),
        NANO_GPT,
    ),
    ("garbage_collection", "nanoGPT"): (
        NANO_GPT.edited(_STEP, f"{_STEP}    __import__('gc').collect()\n"),
        NANO_GPT,
    ),
    ("large_copy", "mnist"): (
        MNIST.edited(
            "        optimizer.zero_grad()\n",
            "        optimizer.zero_grad()\n        train_loader.dataset.data.repeat(12, 1, 1).float()\n",
        ),
        MNIST,
    ),
    ("worker_restart", "vae"): (
        VAE.with_options("--epochs 5 --batch-size 850").edited(
            "if use_accel else {}", "| {'worker_init_fn': lambda _: __import__('time').sleep(0.4)}"
        ),
        VAE.with_options("--epochs 5 --batch-size 850").edited(
            "if use_accel else {}",
            "| {'worker_init_fn': lambda _: __import__('time').sleep(0.4), 'persistent_workers': True}",
        ),
    ),
    ("python", "word LSTM"): (
        WORDS.edited(
            "        total_loss += loss.item()\n",
            "        total_loss += loss.item() + 0 * max(map(max, output.tolist()))\n",
        ),
        WORDS,
    ),
    ("periodic_work", "Trainer"): (
        TRAINER.edited("eval_steps=1000", "eval_steps=4"),
        TRAINER.edited("eval_steps=1000", "eval_steps=40"),
    ),
    ("tiny_ops", "Lightning"): (
        LIGHTNING.edited(
            "nn.functional.mse_loss(restored, batch)",
            "sum((a - b).square().mean() for a, b in zip(restored.view(-1, 256), batch.view(-1, 256)))",
        ),
        LIGHTNING,
    ),
}
"""For a cause and a program: the job with the problem, and the job that follows the advice."""

_EPOCHS = "for epoch in range(1, args.epochs + 1):"
_PREPARE_ONCE = (
    "train_loader, test_loader = (torch.utils.data.DataLoader(torch.utils.data.TensorDataset("
    "*torch.utils.data.default_collate(list(old.dataset))), old.batch_size, shuffle=True) "
    f"for old in (train_loader, test_loader))\n    {_EPOCHS}"
)
ADVICE_FOLLOWED = {
    ("mnist", "data_loading"): MNIST.edited(_EPOCHS, _PREPARE_ONCE),
    ("mnist_rnn", "data_loading"): MNIST_RNN.edited(_EPOCHS, _PREPARE_ONCE),
    ("vae", "data_loading"): VAE.edited(_EPOCHS, _PREPARE_ONCE),
    ("word generate", "growing_steps"): GENERATE.edited("[input, word_tensor]", "[input[-8:], word_tensor]"),
}
"""For an unmodified program and a cause that it has: the job that follows the advice."""


def check_out(folder):
    for name, (address, commit) in REPOSITORIES.items():
        if not (folder / name).exists():
            subprocess.run(["git", "clone", "--quiet", address, folder / name], check=True)
            subprocess.run(["git", "-C", folder / name, "checkout", "--quiet", commit], check=True)
    shutil.copytree(Path(__file__).with_name("programs"), folder / "programs", dirs_exist_ok=True)


def write_data(folder):
    """Write random data in each program's format, so that nothing is downloaded."""
    random = np.random.default_rng(0)
    raw = folder / "examples/data/MNIST/raw"
    raw.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", 5120), ("t10k", 850)):
        pictures = random.integers(256, size=count * 784, dtype=np.uint8).tobytes()
        labels = random.integers(10, size=count, dtype=np.uint8).tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + pictures)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels)
    tokens = folder / "nanoGPT/data/random"
    tokens.mkdir(exist_ok=True)
    (tokens / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))
    for split in ("train", "val"):
        random.integers(65, size=100_000, dtype=np.uint16).tofile(tokens / f"{split}.bin")
    (folder / "words").mkdir(exist_ok=True)
    for split, lines in (("train", 700), ("valid", 70), ("test", 70)):
        np.savetxt(folder / f"words/{split}.txt", random.integers(2000, size=(lines, 20)), "%d")
    waves = np.sin((np.arange(60) + random.integers(80, size=(100, 1))) / 20)
    save = "import sys, pickle, torch; torch.save(pickle.load(sys.stdin.buffer), 'traindata.pt')"
    sequences = folder / "examples/time_sequence_prediction"
    subprocess.run([sys.executable, "-c", save], input=pickle.dumps(waves), cwd=sequences, check=True)
