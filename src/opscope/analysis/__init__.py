"""Answers drawn from a Trace, as numbers. `results` gives them titles and units."""
