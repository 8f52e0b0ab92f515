"""Drop-in replacements for torch.autograd's three profiler modules, as they were in torch 1.12.1."""

from opscope_compat.autograd import profiler, profiler_legacy, profiler_util

__all__ = ["profiler", "profiler_legacy", "profiler_util"]
