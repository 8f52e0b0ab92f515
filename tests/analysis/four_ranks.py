"""Run as RANK FOLDER, four times at once. Records several jobs, each into a folder of its own."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

import opscope

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.set_num_threads(1)
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=4)
pair = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
small, large = torch.ones(8), torch.ones(4_000_000)
ddp = nn.parallel.DistributedDataParallel(nn.Linear(256, 256))
wide = nn.parallel.DistributedDataParallel(nn.Embedding(8000, 512))


def late_in_ddp(step):
    time.sleep(0.6 if rank == 0 and step == 0 else 0.04 if rank == 2 else 0)
    ddp(torch.ones(4, 256)).sum().backward()


def late_in_a_pipeline(step):
    if rank > 0:
        dist.recv(small, rank - 1)
    time.sleep(0.04 if rank == 1 else 0)
    if rank < 3:
        dist.send(small, rank + 1)
    if rank in (0, 3):
        dist.recv(small, 3) if rank == 0 else dist.send(small, 0)


def late_in_one_pair(step):
    """The other pair is slower, and balanced."""
    time.sleep([0.08, 0.08, 0, 0.04][rank])
    dist.all_reduce(small, group=pair)


def late_in_turns(step):
    time.sleep(0.04 if step % 4 == rank else 0)
    dist.all_reduce(small)


def average_everything(step):
    small.add_(1)
    dist.all_reduce(large)


def large_gradients(step):
    wide(torch.zeros(1, dtype=torch.long)).sum().backward()
    wide.zero_grad(set_to_none=False)


with opscope.profile():
    pass
for job in (
    late_in_ddp,
    late_in_a_pipeline,
    late_in_one_pair,
    late_in_turns,
    average_everything,
    large_gradients,
):
    if job is large_gradients:
        job(0), job(0)
    dist.barrier()
    with opscope.profile(with_stack=True, profile_memory=True, record_shapes=True) as prof:
        for step in range(12):
            job(step)
            prof.step()
    prof.save(f"{folder}/{job.__name__}/")
dist.barrier()
os._exit(0)  # some torches deadlock while they take gloo down
