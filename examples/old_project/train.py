"""Trains a small classifier, and reports where its time goes, the way that code did in 2021."""

import torch
from report import busiest
from torch import nn

use_gpu = torch.cuda.is_available()
device = "cuda" if use_gpu else "cpu"
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
features, labels = torch.randn(512, 64, device=device), torch.randint(10, (512,), device=device)

with torch.autograd.profiler.profile(use_cuda=use_gpu) as prof:
    for _ in range(20):
        with torch.autograd.profiler.record_function("forward"):
            loss = nn.functional.cross_entropy(model(features), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

for name, calls, milliseconds in busiest(prof.key_averages()):
    print(f"{name:<14}{calls:>4} calls {milliseconds:8.2f} ms")
