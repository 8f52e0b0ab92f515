"""Whatever is imported first, and wherever results are sent, the shim ends up installed."""

import pkgutil

import pytest

import compat
import opscope
import opscope_compat
from support import python, run_code, write

pytestmark = pytest.mark.usefixtures("quick_start")

# torch takes a second to import, so each order is tried in a fork, with a torch whose import only seems to happen.
EACH_FIRST = """
import gc, importlib, importlib.util, os, sys, traceback, warnings
import msgspec, numpy, packaging.version, torch

warnings.simplefilter("ignore")

class TorchAgain:
    def find_spec(self, name, path, target=None):
        return importlib.util.spec_from_loader(name, self) if name == "torch" else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        sys.modules.update(hidden)

hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "torch"}
sys.meta_path.insert(0, TorchAgain())
gc.disable()  # a collection would copy every page of the fork
for first in sys.argv[1:]:
    if os.fork() == 0:
        try:
            import opscope_compat

            opscope_compat.install()
            importlib.import_module(first)
            if first.startswith("opscope.") and "torch" not in sys.modules:
                os._exit(0)  # what follows is the same for every part of the core that needs no torch
            import torch

            assert type(torch.autograd.profiler.profile(use_cuda=False)).__module__.startswith("opscope_compat")
        except BaseException:
            print(first, traceback.format_exc(), flush=True)
        os._exit(0)
    os.wait()
"""
OLD_USE = """
import torch
with torch.autograd.profiler.profile(use_cuda=False) as prof:
    torch.ones(1)
assert prof.key_averages()[0].cuda_time_total == 0
"""


def modules_of(package):
    names = [found.name for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    return [name for name in names if not name.endswith("__main__")]


@pytest.mark.slow
def test_each_of_our_modules_first():
    ours = [name for package in (opscope, opscope_compat, compat) for name in modules_of(package)]
    assert {"opscope.recording.session", "opscope_compat.patches", "compat.autograd.profiler"} <= set(ours)
    assert python("-c", EACH_FIRST, *ours).stdout == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "first",
    [
        "from opscope import profile",
        "from opscope_compat.autograd.event_list import EventList",
        "from torch.autograd.profiler import ContextDecorator, format_time",
        "import torch.autograd.profiler_legacy",
    ],
)
def test_with_the_real_import_of_torch(first):
    python("-m", "compat.run", "-c", first + OLD_USE)


@pytest.mark.slow
def test_the_patches_import_no_part_of_the_core_that_needs_torch():
    """That part may be what imports torch, on this thread or another."""
    run_code("""
        import sys, torch, compat
        compat.install()
        assert not {"opscope.torch_internals", "opscope.recording.session", "opscope.standalone"} & sys.modules.keys()
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    "others", [["opscope.recording.profiler", "opscope.recording.labels"], ["opscope_compat.autograd"]]
)
@pytest.mark.parametrize("order", [list, reversed])
def test_threads_that_import_at_once(others, order):
    code = f"""
import importlib, time
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(3) as pool:
    imports = []
    for name in {list(order(["torch", *others]))}:
        imports.append(pool.submit(importlib.import_module, name))
        time.sleep(0.05)
    for one in imports:
        one.result()
"""
    python("-m", "compat.run", "-c", code + OLD_USE)


@pytest.mark.slow
def test_under_the_pytest_plugin(tmp_path):
    write(tmp_path, {"conftest.py": "from opscope import profile", "test_a.py": OLD_USE + "def test(): pass"})
    python("-m", "pytest", "--opscope-compat", cwd=tmp_path)


POOL = """
import multiprocessing, sys

def work(_):
    import torch

    with torch.autograd.profiler.profile(use_cuda=False, record_shapes=True) as prof:
        torch.ones(2, 2).sum()
    with torch.profiler.profile() as new:
        torch.ones(2, 2).sum()
    return prof.key_averages(), prof.function_events, prof, new.key_averages()

if __name__ == "__main__":
    if sys.argv[2] == "True":
        import torch
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        rows, events, prof, new_rows = pool.apply_async(work, [0]).get(120)
    assert rows.table() == events.key_averages().table() == prof.key_averages().table()
    print(rows[0].key, rows[0].cuda_time_total, new_rows[0].key, new_rows[0].cuda_time_total)
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("parent_has_torch", [False, True])
def test_a_pool_returns_rows_events_and_profiles(method, parent_has_torch, tmp_path):
    """A failure to unpickle ends the pool's result thread, and the parent then waits for ever."""
    write(tmp_path, {"pool.py": POOL})
    done = python("-m", "compat.run", "pool.py", method, parent_has_torch, cwd=tmp_path)
    assert done.stdout == "aten::ones 0 aten::ones 0\n"
