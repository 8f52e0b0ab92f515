"""Puts the findings of profiles together, and describes their runs in words."""
