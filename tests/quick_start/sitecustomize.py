"""Spares a child process the collections over torch's objects, which take a third of a short life."""

import atexit
import gc
import sys

gc.set_threshold(200_000)


@atexit.register
def skip_the_last_collection():
    # Triton's extension reports every object that is not collected as a leak, on stderr.
    if "triton" not in sys.modules:
        gc.freeze()
