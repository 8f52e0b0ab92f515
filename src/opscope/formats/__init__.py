"""Readers and writers of traces, and renderers of sections. None knows an analysis."""
