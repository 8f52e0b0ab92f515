"""What do torch.compile's guards cost?"""

import torch

import opscope


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(4))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).relu()
        return x


compiled = torch.compile(Model(), backend="eager", dynamic=False)
compiled(torch.ones(2, 8))
compiled(torch.ones(3, 8))

print(opscope.profile_guards(compiled, torch.ones(2, 8)).table())
