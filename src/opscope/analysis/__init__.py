"""Answers drawn from a Trace, and the guard profiler."""
