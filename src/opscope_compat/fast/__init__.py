"""`--fast`: `torch.profiler.profile` stays torch's class, but the profiler inside it records with the core."""
