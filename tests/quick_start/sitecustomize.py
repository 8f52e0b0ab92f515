"""Spares a child process the collections over torch's objects, which take a third of a short life."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
