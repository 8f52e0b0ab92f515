"""What the migrator takes to be known, against the installed torch and opscope."""

import importlib
import importlib.util
import inspect
import warnings

import pytest
import torch
from torch.autograd import profiler, profiler_util

import opscope
from codemods import known
from opscope_compat.autograd import profiler as shim
from opscope_compat.moves import ATTRIBUTES, Owner
from support import torch_is_at_least

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def due(names):
    return [name for name, since in names.items() if torch_is_at_least(since)]


def record(make):
    with make() as prof, profiler.record_function("label") as label:
        torch.ones(4).sum()
    return prof, label


def results_of(prof, events):
    return {
        Owner.PROFILE: prof,
        Owner.EVENTS: events,
        Owner.EVENT: next(event for event in events if event.name == "aten::sum"),
        Owner.ROW: next(row for row in prof.key_averages() if row.key == "aten::sum"),
    }


@pytest.fixture(scope="module")
def torchs():
    prof, label = record(profiler.profile)
    return results_of(prof, prof.function_events) | {
        Owner.TORCH_PROFILE: record(torch.profiler.profile)[0],
        Owner.KERNEL: profiler_util.Kernel("kernel", 0, 1),
        Owner.LABEL: label,
        Owner.KINETO_RESULT: prof.kineto_results,
        Owner.KINETO_EVENT: prof.kineto_results.events()[0],
    }


@pytest.fixture(scope="module")
def opscopes():
    prof, _ = record(opscope.profile)
    return results_of(prof, prof.events()) | {Owner.KERNEL: opscope.trace.events.Kernel("kernel", 0, 1)}


def test_this_torch_is_no_newer_than_what_is_known():
    major, minor = map(int, known.NEWEST_TORCH.split("."))
    assert not torch_is_at_least(f"{major}.{minor + 1}")


@pytest.mark.parametrize("module", known.NAMES)
def test_names(module):
    found = importlib.import_module(module)
    absent = [name for name in due(known.NAMES[module]) if not hasattr(found, name)]
    assert [name for name in absent if not importlib.util.find_spec(f"{module}.{name}")] == []


@pytest.mark.parametrize("callee", known.KEYWORDS)
def test_keywords(callee):
    cls = getattr(importlib.import_module(callee.rpartition(".")[0]), "profile")  # noqa: B009
    assert set(due(known.KEYWORDS[callee])) <= inspect.signature(cls.__init__).parameters.keys()


@pytest.mark.parametrize("owner", known.MEMBERS)
def test_members(owner, torchs):
    assert [name for name in due(known.MEMBERS[owner]) if not hasattr(torchs[owner], name)] == []


@pytest.mark.parametrize("owner", known.LINGERING)
def test_exactly_the_lingering_names_are_still_answered(owner, torchs):
    old = [name for name, move in ATTRIBUTES.items() if owner in move.owners]
    assert {name for name in old if hasattr(torchs[owner], name)} == known.LINGERING[owner]


def test_the_shim_has_what_only_it_serves():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        prof, _ = record(shim.profile)
    objects = results_of(prof, prof.function_events)
    assert all(hasattr(objects[owner], name) for owner, names in known.ONLY_IN_SHIM.items() for name in names)


@pytest.mark.parametrize("owner", known.IN_OPSCOPE)
def test_opscope_has_its_members(owner, opscopes):
    assert [name for name in known.IN_OPSCOPE[owner] if not hasattr(opscopes[owner], name)] == []
    assert known.IN_OPSCOPE[owner] <= known.MEMBERS[owner].keys()


def test_opscope_has_those_of_a_list_of_rows(opscopes):
    assert set(dir(opscopes[Owner.PROFILE].key_averages())) >= known.IN_OPSCOPE_ROWS


@pytest.mark.parametrize("owner", [Owner.EVENT, Owner.ROW])
@pytest.mark.parametrize(
    "name", ["key", "count", "is_async", "is_remote", "is_legacy", "node_id", "device_time_total"]
)
def test_members_that_no_clock_decides_are_equal(owner, name, torchs, opscopes):
    assert getattr(opscopes[owner], name) == getattr(torchs[owner], name)
