"""Where the time of a run goes: by step, phase, Python function, device and kernel."""
