"""Reads and writes the Chrome trace format."""
