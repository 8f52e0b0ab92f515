"""Runs until the file `stop` exists, in the way that the argument names. Prints whether it was left as it was."""

import ctypes
import gc
import os
import sys
import threading
import time

import torch
from torch.utils.data import dataloader

KIND = sys.argv[1]
torch.set_num_threads(1)
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def traces_of_a_visit():
    hooks = dataloader._BaseDataLoaderIter.__init__, torch.autograd.profiler._prepare_profiler
    files = sorted(os.listdir("/proc/self/fd"))
    threads = len(os.listdir("/proc/self/task"))
    is_profiled = torch.autograd.profiler._is_profiler_enabled
    return (
        hooks,
        files,
        threads,
        is_profiled,
        list(gc.callbacks),
        sys.getprofile(),
        torch.get_rng_state().sum(),
    )


def tokenize():
    return sum(number * number for number in range(100_000))  # cause


def step():
    tokenize()
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()


def train():
    while not os.path.exists("stop"):
        step()


step()
if KIND == "with_workers":
    batches = iter(dataloader.DataLoader(range(9), num_workers=1, multiprocessing_context="fork"))
before = traces_of_a_visit()
print("ready", flush=True)
if KIND == "threaded":
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
elif KIND == "stuck":
    ctypes.PyDLL(None).getchar()  # stuck
    train()
elif KIND == "counts_garbage":
    gc.disable()
    while not os.path.exists("stop"):
        step()
        if os.path.exists("collect"):
            os.remove("collect")
            print(gc.collect(), flush=True)
elif KIND == "profiled":
    with torch.profiler.profile():
        train()
else:
    train()
time.sleep(0.3)
print(
    "unchanged" if traces_of_a_visit() == before else (before, traces_of_a_visit()), "opscope" in sys.modules
)
