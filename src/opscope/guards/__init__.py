"""The guard profiler, which times the checks that torch.compile makes on each call."""
