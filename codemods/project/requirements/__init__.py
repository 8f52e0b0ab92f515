"""Readers of the files in which a project declares its torch and Python. Nothing in them is run."""
