"""Pickles of earlier releases open with the same figures, and new pickles use public names."""

import inspect
import pickle
import pickletools
import typing
from pathlib import Path

import pytest

import opscope
from support import run_code, samples

HERE = Path(__file__).parent
PICKLES = sorted(HERE.glob("*.pickle"))


@pytest.mark.parametrize("stored", PICKLES, ids=lambda path: path.stem)
def test_results_equal_those_of_today(stored):
    old = pickle.loads(stored.read_bytes())
    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    assert type(old["profile"]) is opscope.Profile
    assert old["profile"].table() == prof.table()
    assert old["averages"].table() == prof.key_averages().table()
    assert old["events"].table() == prof.events("label").table()
    assert old["event"].name == prof.events()[0].name
    assert old["modules"].table() == prof.modules().table()
    assert old["memory"].table() == prof.memory().table()
    assert old["allocation"] == next(prof.memory().allocations())
    assert old["timeline"].time_us.tolist() == prof.memory().timeline().time_us.tolist()
    assert old["config"] == opscope.ProfilerConfig(with_stack=True)
    (entry,) = old["guards"].entries
    assert entry.hit and old["guards"].total_us == entry.timing.median_us
    assert entry.sources[0].name in old["guards"].table()


def test_steps_devices_and_findings():
    old = pickle.loads((HERE / "da4a318.pickle").read_bytes())
    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    # The autograd engine's own time now counts as backward, and not as Python.
    assert [(step.wall_us, step.forward_us) for step in old["steps"]] == [
        (step.wall_us, step.forward_us) for step in prof.steps()
    ]
    assert "Forward" in old["steps"].table()
    assert [device.busy_us for device in old["devices"]] == [30]
    assert "30.000us" in old["devices"].table()
    assert [finding.cause for finding in old["explanation"]] == ["data_loading"]
    assert old["explanation"][0].where in str(old["explanation"])


@pytest.mark.parametrize("stored", PICKLES, ids=lambda path: path.stem)
def test_a_stored_label_and_profiler_still_record(stored):
    old = pickle.loads(stored.read_bytes())
    with old.get("unstarted", opscope.profile(activities=["cpu"])) as prof:
        prof.step()
        with old["label"]:
            pass
    assert "stored with a model" in [event.name for event in prof.events("label")]


@pytest.mark.parametrize(
    "stored", [*PICKLES, *samples("stored/*/results.pickle")], ids=lambda path: path and path.stem
)
def test_a_pickle_opens_before_opscope_is_imported(stored):
    code = f"import pickle; print(len(pickle.load(open({str(stored)!r}, 'rb'))))"
    assert int(run_code(code).stdout) > 1


@pytest.mark.parametrize("stored", samples("stored/*/results.pickle"))
def test_the_rows_of_a_sample_pickle_equal_its_events(stored):
    averages, events = pickle.loads(stored.read_bytes())
    assert sum(row.count for row in averages) == len(events) == 14
    assert averages.self_cpu_time_total == pytest.approx(sum(event.self_cpu_time_total for event in events))


@pytest.mark.parametrize(
    "name", [name for name in opscope.__all__ if inspect.isclass(getattr(opscope, name))]
)
def test_a_public_class_pickles_under_its_public_name(name):
    written = pickle.dumps(getattr(opscope, name))
    assert [text for _, text, _ in pickletools.genops(written) if isinstance(text, str)] == ["opscope", name]
    typing.get_type_hints(
        getattr(opscope, name)
    )  # raises if an annotation needs a name of the defining module


def test_importing_opscope_adds_no_import_hook():
    code = """
        import sys
        before = list(sys.meta_path)
        import opscope
        print(sys.meta_path == before, sorted({"numpy", "torch"} & sys.modules.keys()))
    """
    assert run_code(code).stdout == "True []\n"


def test_asking_every_module_for_a_name_imports_nothing():
    code = """
        import importlib.util, sys
        import opscope
        for name, module in list(sys.modules.items()):
            if name.startswith("opscope"):
                assert not hasattr(module, "det") and importlib.util.find_spec(name)
        print(sorted({"numpy", "torch"} & sys.modules.keys()))
    """
    assert run_code(code).stdout == "[]\n"


def test_a_stored_profiler_still_keeps_its_last_steps():
    with pickle.loads((HERE / "da4a318.pickle").read_bytes())["keep_last"] as prof:
        for _ in range(5):
            prof.step()
    assert len(prof.events("label")) == 2
