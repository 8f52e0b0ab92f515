"""Readers and writers of trace files, and renderers of report sections. They import no analysis."""
