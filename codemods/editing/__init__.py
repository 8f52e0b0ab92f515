"""Edits of calls and imports, which keep comments and layout."""
