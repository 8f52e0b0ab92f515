"""Writes changed files so that either all of them change or none does."""
