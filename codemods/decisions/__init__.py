"""Works out what code needs from its profilers, and from that, what each old profiler and name becomes."""
