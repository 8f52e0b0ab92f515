"""Which call path and which module each cost belongs to."""
