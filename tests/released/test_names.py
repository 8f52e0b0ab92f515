"""The public names and signatures of earlier releases, as record.py wrote them down, still work."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

from released.record import is_required

HERE = Path(__file__).parent
ENTRY = re.compile(r"([\w.]+):([\w.]*)(\(.*\))?")
BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def as_signature(parameters):
    return inspect.signature(eval(f"lambda {re.sub('=', '=None', parameters[1:-1])}: None"))


def check_takes_every_call(now, released):
    """All by position, all by keyword, and the required ones alone."""
    named = [parameter for parameter in released.parameters.values() if parameter.kind not in GATHERING]
    for given in (named, [parameter for parameter in named if is_required(parameter)]):
        for kinds_by_position in (BY_POSITION, BY_POSITION[:1]):
            positional = [parameter.name for parameter in given if parameter.kind in kinds_by_position]
            keywords = {
                parameter.name: parameter.name
                for parameter in given
                if parameter.kind not in kinds_by_position
            }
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
