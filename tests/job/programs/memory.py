"""Trains a stack of blocks until memory runs out in the way that the first argument names.

The second is how many more megabytes of addresses it may use, or 0.
"""

import resource
import sys

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

FAULT = sys.argv[1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(64)
        self.mlp = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def forward(self, x):
        return x + self.mlp(self.norm(x))  # large_batch


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(8))

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if FAULT == "checkpointed" else block(x)
        return x


def limit_addresses(megabytes):
    with open("/proc/self/statm") as file:
        limit = int(file.read().split()[0]) * resource.getpagesize() + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main():
    torch.set_num_threads(1)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    if megabytes := int(sys.argv[2]):
        limit_addresses(megabytes)
    is_large = FAULT in ("large_batch", "checkpointed")
    kept = []
    total = 0
    for _ in range(1 if is_large else 2000):
        batch = torch.ones(16384 if is_large else 256, 64)
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if FAULT == "list":
            kept.append(batch.repeat(128, 1))  # list
        elif FAULT == "graph":
            total = total + model(batch).mean()  # graph
        elif FAULT == "arrays":
            kept.append(np.ones(1 << 20))  # arrays


main()
