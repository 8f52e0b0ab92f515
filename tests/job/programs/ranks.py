"""Four gloo ranks that train under DDP, until one of them goes wrong in the way that the argument names."""

import ctypes
import os
import signal
import sys
import threading
import time

import torch
import torch._dynamo  # Otherwise each rank would import it.
import torch.distributed as dist

FAULT = sys.argv[1]
FAULTY_STEP = 6


def read_shard():
    if FAULT == "holds_the_gil":
        ctypes.PyDLL(None).sleep(600)  # holds_the_gil
    time.sleep(600)  # late


class Samples(torch.utils.data.Dataset):
    def __init__(self, is_faulty):
        self.is_faulty = is_faulty

    def __len__(self):
        return 4000

    def __getitem__(self, index):
        if self.is_faulty and index == 4 * FAULTY_STEP:
            threading.Event().wait()  # stuck_worker
        return torch.ones(8)


def go_wrong(step):
    if FAULT in ("late", "holds_the_gil"):
        read_shard()
    elif FAULT == "mismatch":
        dist.broadcast(torch.ones(1), 0)  # mismatch
    elif FAULT == "frozen":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif FAULT == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif FAULT == "crash":
        ctypes.string_at(0)  # crash
    elif FAULT == "error":
        raise KeyError(step)  # error
    elif FAULT == "pause":
        time.sleep(2)


def train(rank):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=4)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    workers = 2 if FAULT == "stuck_worker" else 0
    loader = torch.utils.data.DataLoader(Samples(workers and rank == 2), 4, num_workers=workers)
    for step, batch in zip(range(FAULTY_STEP if FAULT == "fewer_batches" and rank == 2 else 12), loader):  # noqa: B905
        if step == FAULTY_STEP and rank == 2:
            go_wrong(step)
        model(batch).sum().backward()  # frozen, killed
        optimizer.step()


if "RANK" in os.environ:
    train(int(os.environ["RANK"]))
else:
    fork = torch.multiprocessing.get_context("fork")
    processes = [fork.Process(target=train, args=(rank,)) for rank in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
