"""Writes what a release promises into this folder: its public names, and pickles of its results.

Run it with the release installed from a checkout: `python record.py NAME CHECKOUT`.
"""

import importlib
import inspect
import json
import pickle
import re
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

HERE = Path(__file__).parent
PUBLIC_MODULES = {
    "opscope": None,  # None stands for the module's `__all__`
    "opscope.standalone": None,
    "opscope.testing": ["check_activity_profiler"],
    "opscope.trace.builder": ["TraceBuilder"],
    "opscope.trace.records": ["Signature", "Track"],
    "opscope.formats.section": ["Column", "Section"],
    "opscope_compat": None,
    "compat": None,
    "codemods.libcst_command": ["MigrateProfiler"],
}
PAGES_FOR_CONTRIBUTORS = ("architecture.md", "CONTRIBUTING.md")


def is_required(parameter):
    return parameter.default is parameter.empty


def parameters_of(function):
    """Return text such as `(a, b=, *, c=)`: the names and kinds, and which have a default."""
    bare = [
        parameter.replace(
            annotation=parameter.empty, default=parameter.empty if is_required(parameter) else ...
        )
        for parameter in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def documented_words(checkout):
    """Return the words in the manual's code, and torch.profiler's names, which the manual promises too."""
    import torch
    from torch.autograd import profiler_util

    pages = [*checkout.glob("*.md"), *checkout.glob("docs/*.md")]
    manual = "".join(page.read_text("utf-8") for page in pages if page.name not in PAGES_FOR_CONTRIBUTORS)
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))
    event = profiler_util.FunctionEvent(0, "", 0, 0, 0)
    torchs = [torch.profiler.profile, profiler_util.EventList, profiler_util.FunctionEventAvg(), event]
    calls = re.findall(r"\w+\(", code)
    return {*re.findall(r"\w+", code), *calls, *(name for value in torchs for name in dir(value))}


def public_members(cls, words):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("opscope")]
    for name in sorted({name for base in ours for name in vars(base)} & words):
        member = inspect.getattr_static(cls, name)
        if name.startswith("_"):
            continue
        if isinstance(member, classmethod | staticmethod) or inspect.isfunction(member):
            yield name + parameters_of(getattr(cls, name))
        elif isinstance(member, property | cached_property):
            yield name


def entries_for(name, value, words):
    if inspect.isfunction(value):
        yield name + parameters_of(value)
        return
    # Users construct only the classes that the manual calls. They receive the others as results.
    yield name + parameters_of(value) if f"{name}(" in words else name
    if inspect.isclass(value):
        yield from (f"{name}.{member}" for member in public_members(value, words))


def surface(words, result_types):
    for module_name, names in PUBLIC_MODULES.items():
        module = importlib.import_module(module_name)
        values = {name: getattr(module, name) for name in names or module.__all__}
        if module_name == "opscope":
            values |= {cls.__name__: cls for cls in result_types if cls.__module__.startswith("opscope")}
        for name, value in sorted(values.items()):
            yield from (f"{module_name}:{entry}\n" for entry in entries_for(name, value, words))


def slow_loading_profile():
    import torch

    import opscope

    class SlowData(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            time.sleep(0.02)
            return torch.ones(2)

    with opscope.profile() as prof:
        for batch in torch.utils.data.DataLoader(SlowData()):
            batch.sum()
    return prof


def device_profile():
    import opscope

    launch = {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1}
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7}
    events = [
        launch | {"ts": 0, "dur": 5, "args": {"correlation": 1}},
        kernel | {"ts": 10, "dur": 30, "args": {"correlation": 1, "device": 0, "stream": 7}},
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        path.write_text(json.dumps({"traceEvents": events}))
        return opscope.load(path)


def guard_report():
    import torch

    import opscope

    compiled = torch.compile(lambda x: x + 1, backend="eager")
    compiled(torch.ones(2))
    return opscope.profile_guards(compiled, torch.ones(2))


def results():
    import opscope

    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    found = {
        "profile": prof,
        "averages": prof.key_averages(),
        "events": prof.events("label"),
        "event": prof.events()[0],
        "modules": prof.modules(),
        "memory": prof.memory(),
        "allocation": next(prof.memory().allocations()),
        "timeline": prof.memory().timeline(),
        "guards": guard_report(),
        "config": opscope.ProfilerConfig(with_stack=True),
        "label": opscope.record_function("stored with a model"),
    }
    found["guards"].entries[0].location = "job.py:1"
    if hasattr(prof, "explain"):
        schedule = opscope.schedule(wait=1, warmup=0, active=1)
        found["unstarted"] = opscope.profile(activities=["cpu"], schedule=schedule)
        found["keep_last"] = opscope.profile(activities=["cpu"], keep_last=2)
        found["steps"] = prof.steps()
        found["devices"] = device_profile().devices()
        found["explanation"] = slow_loading_profile().explain()
    return found


if __name__ == "__main__":
    release, checkout = sys.argv[1:]
    stored = results()
    (HERE / f"{release}.pickle").write_bytes(pickle.dumps(stored))
    types = {type(value) for name, value in stored.items() if name not in ("event", "label")}
    (HERE / f"{release}.txt").write_text("".join(surface(documented_words(Path(checkout)), types)))
