"""The interface of torch's legacy profiler, built on the core. It does not record RPC, and gets only fixes."""

from opscope.standalone.legacy import LegacyEvent, ProfilerGuard, RecordProfile, disable, enable, profile

__all__ = ["LegacyEvent", "ProfilerGuard", "RecordProfile", "disable", "enable", "profile"]
