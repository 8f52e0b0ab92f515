"""What earlier releases promised, as record.py wrote it down, still holds."""

import importlib
import inspect
import pickle
import re
from pathlib import Path

import pytest

import opscope
from released.record import required

HERE = Path(__file__).parent
ENTRY = re.compile(r"([\w.]+):([\w.]*)(\(.*\))?")
BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def as_signature(parameters):
    return inspect.signature(eval(f"lambda {re.sub('=', '=None', parameters[1:-1])}: None"))


def check_takes_every_call(now, released):
    """All by position, all by keyword, and the required ones alone."""
    named = [one for one in released.parameters.values() if one.kind not in GATHERING]
    for given in (named, [one for one in named if required(one)]):
        for kinds_by_position in (BY_POSITION, BY_POSITION[:1]):
            positional = [one.name for one in given if one.kind in kinds_by_position]
            keywords = {one.name: one.name for one in given if one.kind not in kinds_by_position}
            bound = now.bind(*positional, **keywords).arguments
            assert all(value == name for name, value in bound.items() if isinstance(value, str))


@pytest.mark.parametrize("listing", sorted(HERE.glob("*.txt")), ids=lambda path: path.stem)
def test_names_and_signatures(listing):
    broken = []
    for line in listing.read_text().splitlines():
        module, path, parameters = ENTRY.fullmatch(line).groups()
        try:
            value = importlib.import_module(module)
            for name in filter(None, path.split(".")):
                value = getattr(value, name)
            if parameters:
                check_takes_every_call(inspect.signature(value), as_signature(parameters))
        except (ImportError, AttributeError, TypeError, AssertionError) as error:
            broken.append(f"{line}: {error!r}")
    assert broken == []


def test_the_check_of_signatures_notices_breaks():
    released = as_signature("(a, b=, *, c=)")
    check_takes_every_call(as_signature("(a, b=, c=, d=)"), released)
    for broken in ("(b, a=, *, c=)", "(a, b, *, c=)", "(a, *, b=, c=)", "(a, b=, *, d=)"):
        with pytest.raises((TypeError, AssertionError)):
            check_takes_every_call(as_signature(broken), released)


@pytest.mark.parametrize("stored", sorted(HERE.glob("*.pickle")), ids=lambda path: path.stem)
def test_pickles(stored):
    old = pickle.loads(stored.read_bytes())
    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    assert type(old["profile"]) is opscope.Profile
    assert old["profile"].table() == prof.table()
    assert old["averages"].table() == prof.key_averages().table()
    assert old["events"].table() == prof.events("label").table()
    assert old["event"].name == prof.events()[0].name
    assert old["modules"].table() == prof.modules().table()
    assert old["memory"].table() == prof.memory().table()
    assert "Missing ranks: 0." in old["ranks"].table()
    assert "Guards take 2.000us, 20.00%" in old["guards"].table()
    assert old["config"] == opscope.ProfilerConfig(with_stack=True)


def test_old_paths_give_the_same_objects_and_results(tmp_path):
    from opscope.result import Profile
    from opscope.trace.averages import Average, Averages

    from opscope.analysis.ranks import Ranks
    from opscope.formats import html
    from opscope.formats.chrome_writer import write_chrome_trace

    assert (Profile, Average, Averages) == (opscope.Profile, opscope.Average, opscope.Averages)
    prof = opscope.load(HERE.parent / "files/data/version-1.opscope")
    assert prof.trace.tree.events is prof.events()
    write_chrome_trace(prof.trace, tmp_path / "trace.json")
    assert "Memory by role" in (tmp_path / "trace.json").read_text()
    html.write_report(
        tmp_path / "page.html", "title", prof.key_averages(), html.details_of(prof.trace), Ranks()
    )
    assert all(
        f'"name":"{name}"' in (tmp_path / "page.html").read_text("utf-8") for name in ("ops", "modules")
    )
