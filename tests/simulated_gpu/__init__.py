"""A simulated GPU under the real Kineto of a CUDA build of torch.

`cupti.cpp` takes the place of NVIDIA's CUPTI, so torch.profiler sees kernels, copies and graph replays just as it
would a real device's. `backend.cpp` makes ordinary models on the CPU launch them. `gpu.py` puts the two in place, and
must be imported before torch; `python -m simulated_gpu MODULE ARGUMENTS` does that and runs a module.

It says nothing of what real CUPTI costs, of the order of its records, or of a real driver.
"""
