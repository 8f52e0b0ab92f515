"""Input in the syntax of Python 3.14, which only that Python or a newer one can migrate."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

START = (
    "import torch\nwith torch.autograd.profiler.profile() as prof:\n    pass\nrows = prof.key_averages()\n"
)


@pytest.mark.parametrize(
    "code",
    [
        "t'é {rows[0].cuda_time:.1f}'",
        "t'{1:>{rows[0].cuda_time}}'",
        "t'cuda_time {rows[0].cuda_time!r}'",
        "f'{t'{rows[0].cuda_time}'}'",
        "try:\n    pass\nexcept KeyError, OSError:\n    rows[0].cuda_time",
    ],
)
def test_rewritten(code, migrate):
    outcome = migrate(START + code)
    assert outcome.code.endswith(code.replace(".cuda_time", ".device_time"))
    assert outcome.statuses == {"rewritten"}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("t'{rows[0].cuda_time=}'", "cannot be renamed"),
        ("t'{rows[0].cpu_time_total:d}'", "integer"),
        ("import theirs\ntheirs.show(t'{prof.function_events}')", "passed to show()"),
    ],
)
def test_shimmed_with_the_reason(code, reason, migrate):
    outcome = migrate(START + code)
    assert outcome.code.endswith(code)
    assert "with profiler.profile()" in outcome.code
    assert reason in outcome.findings[0].message


def test_what_is_taken_out_of_a_template_is_reported(migrate):
    assert "manual" in migrate(START + "t'{rows[0]}'.values[0].cuda_time").statuses


def test_a_call_with_a_template_is_edited(migrate):
    outcome = migrate(
        "import torch\nwith torch.autograd.profiler.profile(use_cuda=wants(t'{a:>{b}}')): pass\n"
    )
    assert "wants(t'{a:>{b}}')" in outcome.code
    assert outcome.statuses == {"rewritten"}


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    rows[0].device_time\nexcept CAUGHT:\n    rows[0].cuda_time\n",
        "try:\n    from torch.autograd.profiler import profile, record_function\nexcept CAUGHT:\n    raise\n"
        "with profile(), record_function('a'): pass\n",
    ],
)
def test_exceptions_without_parentheses_are_as_with_them(code, migrate):
    caught = "ImportError, AttributeError"
    bare, enclosed = (migrate(START + code.replace("CAUGHT", one)) for one in (caught, f"({caught})"))
    assert bare.code == enclosed.code.replace(f"({caught})", caught)
    assert bare.statuses == enclosed.statuses
