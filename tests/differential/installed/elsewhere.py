"""A dependency of the generated programs: they can import it, and the migrator never sees it."""

import importlib


def identity(thing):
    return thing


def make_profiler(module):
    return importlib.import_module(module).profile()


def count_products(profiler):
    events = profiler.function_events if hasattr(profiler, "function_events") else profiler.events()
    return sum(event.name == "aten::mm" for event in events)
