"""Reads a project: its files, its ignore rules, and the versions of torch and Python that it supports."""
