"""What the code means: names, references to the old API, and where profiler objects go. Built on `ast`."""
