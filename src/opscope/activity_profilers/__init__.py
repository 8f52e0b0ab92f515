"""The sources of events: the interface, the registry, and the built-in ones."""
