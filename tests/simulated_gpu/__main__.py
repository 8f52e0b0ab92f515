import runpy
import sys

from simulated_gpu import gpu

del sys.argv[0]
with gpu.running_ops():
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
