"""What memory was allocated for, how long it lived, and whether it leaks."""
