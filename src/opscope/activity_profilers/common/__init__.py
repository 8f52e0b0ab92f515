"""The parts that both built-in recorders use."""
