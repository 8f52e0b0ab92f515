"""What is the memory for?"""

import torch

import opscope

model = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10))
optimizer = torch.optim.Adam(model.parameters())
batch = torch.randn(512, 256)

with opscope.profile(profile_memory=True, record_shapes=True, with_stack=True) as prof:
    for _ in range(2):
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

print(prof.memory().peak_by_role())
print(prof.memory().table())
