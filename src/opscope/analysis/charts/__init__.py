"""The data of the timeline and of the flame graph."""
