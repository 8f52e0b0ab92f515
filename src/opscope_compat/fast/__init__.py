"""`--fast`: torch.profiler.profile stays torch's class, and the profiler inside it records on the core."""
