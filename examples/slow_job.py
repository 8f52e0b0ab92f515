"""A training script with two common faults, for `opscope run --all examples/slow_job.py` to find."""

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Pictures(Dataset):
    def __len__(self):
        return 1280

    def __getitem__(self, index):
        return torch.tensor(decode(index)), index % 10


def decode(index):
    return [((index + 31 * at) ** 2 % 251 / 251) ** 2.2 for at in range(1024)]


model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
seen = []
for pictures, labels in DataLoader(Pictures(), batch_size=64):
    loss = nn.functional.cross_entropy(model(pictures), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    seen.append(pictures.clone())
