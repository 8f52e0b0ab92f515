"""What code needs of its profilers, and what each old profiler and name therefore becomes."""
