"""What a repeated use of a warned attribute costs."""

import timeit
import warnings

import torch

import compat
from harness import Results

if __name__ == "__main__":
    compat.install()
    results = Results()
    for action in ("default", "ignore"):
        with warnings.catch_warnings(record=True):
            warnings.simplefilter(action)
            with torch.autograd.profiler.profile() as prof:
                torch.ones(1)
            names = {"row": prof.key_averages()[0]}
            seconds = min(timeit.repeat("row.cuda_time_total", number=100_000, repeat=5, globals=names))
        results.limit(f"row.cuda_time_total again, filter {action}", seconds * 10, "us", 2)
    results.finish()
