"""The `kineto` recorder: torch's own collector, read into opscope's columns."""
