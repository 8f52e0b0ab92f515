"""Readers and writers. Each reads or yields a Trace, or rows made from one."""
