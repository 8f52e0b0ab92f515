"""Helpers that know nothing about profiles."""
