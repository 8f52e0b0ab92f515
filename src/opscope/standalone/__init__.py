"""The pre-Kineto profiler's interface on top of the core, in maintenance. It does not record RPC."""

from opscope.standalone.legacy import LegacyEvent, ProfilerGuard, RecordProfile, disable, enable, profile

__all__ = ["LegacyEvent", "ProfilerGuard", "RecordProfile", "disable", "enable", "profile"]
