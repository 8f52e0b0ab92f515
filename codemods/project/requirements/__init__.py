"""Reads the files in which a project declares its torch and Python versions, without running them."""
