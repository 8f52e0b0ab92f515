"""Runs our code when another Python process starts, or when it imports torch."""
