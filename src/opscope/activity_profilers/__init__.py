"""Activity profilers, which are the sources of events: their interface, the registry and the built-in ones."""
