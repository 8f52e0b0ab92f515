"""Run under an old torch, in this folder, to make its pickle and the table that it printed."""

import pickle

import torch

x = torch.randn(32, 32)
with torch.autograd.profiler.profile(record_shapes=True, profile_memory=True) as prof:
    y = torch.matmul(x, x).relu()
rows = prof.key_averages(group_by_input_shape=True)
name = "averages-" + torch.__version__.split("+")[0]
with open(name + ".pickle", "wb") as file:
    pickle.dump(rows, file)
with open(name + ".txt", "w") as file:
    file.write(rows.table(sort_by="cpu_time_total"))
