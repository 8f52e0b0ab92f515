"""Four gloo ranks that train under DDP, until one of them goes wrong in the way that the argument names."""

import ctypes
import os
import signal
import sys
import threading

import torch
import torch._dynamo  # Otherwise each rank would import it.
import torch.distributed as dist

FAULT = sys.argv[1]
FAULTY_STEP = 6


def read_shard():
    ctypes.PyDLL(None).sleep(600)  # holds_the_gil


class Samples(torch.utils.data.Dataset):
    def __init__(self, is_faulty):
        self.is_faulty = is_faulty

    def __len__(self):
        return 48

    def __getitem__(self, index):
        if self.is_faulty and index == 4 * FAULTY_STEP:
            threading.Event().wait()  # stuck_worker
        return torch.ones(8)


def go_wrong(step):
    if FAULT == "holds_the_gil":
        read_shard()
    elif FAULT == "mismatch":
        dist.broadcast(torch.ones(1), 0)  # mismatch
    elif FAULT == "frozen":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif FAULT == "crash":
        ctypes.string_at(0)  # crash
    elif FAULT == "error":
        raise KeyError(step)  # error


def train(rank):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    workers = 2 if FAULT == "stuck_worker" else 0
    loader = torch.utils.data.DataLoader(Samples(workers and rank == 2), 4, num_workers=workers)
    for step, batch in enumerate(loader):
        if step == FAULTY_STEP and rank == 2:
            go_wrong(step)
        model(batch).sum().backward()  # frozen
        optimizer.step()


fork = torch.multiprocessing.get_context("fork")
processes = [fork.Process(target=train, args=(rank,)) for rank in range(4)]
for process in processes:
    process.start()
for process in processes:
    process.join()
