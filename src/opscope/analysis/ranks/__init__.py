"""Compares the ranks of a distributed job."""
