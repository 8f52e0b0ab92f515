"""An ordinary training script, for `opscope run --all examples/transformer.py`."""

import torch
from torch import nn
from torch.profiler import record_function


class LanguageModel(nn.Module):
    def __init__(self, words=2000, width=128):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 4, 512, batch_first=True), 3)
        self.head = nn.Linear(width, words)

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens)))


def make_step():
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(2000, (8, 64))

    def step():
        with record_function("forward"):
            loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        with record_function("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


if __name__ == "__main__":
    step = make_step()
    for _ in range(4):
        step()
