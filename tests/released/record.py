"""Writes what a release promises into this folder. Run it with that release installed: record.py NAME."""

import importlib
import inspect
import pickle
import pkgutil
import sys
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = ("opscope", "opscope_compat", "compat")
NOT_FOR_IMPORT = ("__main__", "sitecustomize")


def parameters_of(function):
    """`a, b=, *, c=`: names and kinds, and which have a default."""
    bare = [
        parameter.replace(annotation=parameter.empty, default=parameter.empty if required(parameter) else ...)
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def required(parameter):
    return parameter.default is parameter.empty


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] in PACKAGES


def members_of(cls):
    names = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    for name in sorted(names):
        member = inspect.getattr_static(cls, name)
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod | staticmethod) or inspect.isfunction(member):
            yield name + parameters_of(getattr(cls, name))
        elif isinstance(member, property | cached_property):
            yield name


def surface_of(module):
    for name, value in sorted(vars(module).items()):
        if name.startswith("_"):
            continue
        is_defined_here = getattr(value, "__module__", None) == module.__name__
        if inspect.isclass(value) and is_defined_here:
            yield name
            yield from (f"{name}.{member}" for member in members_of(value))
        elif inspect.isfunction(value) and is_defined_here:
            yield name + parameters_of(value)
        elif name in getattr(module, "__all__", ()) or f"\n{name} = " in inspect.getsource(module):
            yield name


def surface():
    for package in map(importlib.import_module, PACKAGES):
        inside = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in [package.__name__, *(found.name for found in inside)]:
            if not name.endswith(NOT_FOR_IMPORT):
                module = importlib.import_module(name)
                for lazy in module.__all__ if name == "opscope" else ():
                    getattr(module, lazy)
                yield from (f"{name}:{entry}\n" for entry in ["", *surface_of(module)])


def objects():
    from opscope.analysis.guard_timing import GuardNode, Timing
    from opscope.analysis.guards import EntryReport, GuardReport

    import opscope
    from opscope.analysis.ranks import Ranks

    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    ranks = Ranks()
    ranks.add(prof.trace.with_info(rank=1, world_size=2))
    entry = EntryReport("step", "job.py:1", 0, None, True, Timing(2.0, 0.1), [GuardNode("L['x']", 3, 2.0)])
    return {
        "profile": prof,
        "averages": prof.key_averages(),
        "events": prof.events("label"),
        "event": prof.events()[0],
        "modules": prof.modules(),
        "memory": prof.memory(),
        "ranks": ranks,
        "guards": GuardReport([entry], 10.0),
        "config": opscope.ProfilerConfig(with_stack=True),
    }


if __name__ == "__main__":
    (HERE / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps(objects()))
    (HERE / f"{sys.argv[1]}.txt").write_text("".join(surface()))
