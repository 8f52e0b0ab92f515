"""Figures for each op: sums by name, sort keys and FLOPs."""
