"""The result of a recording: its columns, their nesting, and views of single events. None of it needs torch."""
