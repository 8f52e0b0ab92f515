"""Starts `opscope run` in each Python process that has this folder on its PYTHONPATH."""

from opscope.job.startup import begin as main

__all__ = ["main"]
