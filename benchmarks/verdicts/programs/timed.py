"""Runs a script with no profiler, and prints the seconds from the end of its first backward pass to its own end.

A script without a backward pass is timed from its first call of a module.
"""

import os
import runpy
import sys
import time

import torch

starts = []
backward = torch.Tensor.backward


def first_backward(*arguments, **keywords):
    backward(*arguments, **keywords)
    torch.Tensor.backward = backward
    starts.append(time.perf_counter())


def first_module(*_):
    hook.remove()
    starts.append(time.perf_counter())


torch.Tensor.backward = first_backward
hook = torch.nn.modules.module.register_module_forward_pre_hook(first_module)
del sys.argv[0]
sys.path[0] = os.getcwd()
runpy.run_path(sys.argv[0], run_name="__main__")
print(f"\n{time.perf_counter() - starts[-1]}")
