"""Where profilers, events and rows go."""
