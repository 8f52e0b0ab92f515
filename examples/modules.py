"""Which module owns the time?"""

import torch

import opscope

model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)
batch = torch.randn(8, 32, 64)
model(batch).sum().backward()

with opscope.profile(with_stack=True, with_flops=True, profile_memory=True) as prof:
    model(batch).sum().backward()

print(prof.modules().table(max_depth=3))
print(prof.modules(by_class=True).table())
slowest = max((event for event in prof.events() if event.module), key=lambda event: event.self_cpu_time_total)
print("The slowest op is", slowest.name, "in", slowest.module.path)
