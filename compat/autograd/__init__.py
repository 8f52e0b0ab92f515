"""The old profiler modules, with no patching of torch."""

from compat.autograd import profiler, profiler_legacy, profiler_util

__all__ = ["profiler", "profiler_legacy", "profiler_util"]
