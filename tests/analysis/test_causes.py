"""Each cause's own example, and the sample jobs under `opscope run` with no options."""

import json

import pytest

import opscope
from cause_programs import marked_line
from opscope.analysis.causes import CAUSES
from support import ROOT, python, samples

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native")]


def without_the_machines_load(findings):
    return [finding for finding in findings if finding["where"] != "the machine"]


def check_example(cause, slow, fixed):
    found = next((one for one in without_the_machines_load(slow)[:2] if one["cause"] == cause.name), None)
    assert found is not None, slow
    assert found["where"].startswith(marked_line(cause.example)), found
    assert found["saving"] is None or 0 < found["saving"] <= 1
    if cause.name != "data_loading":  # How much three workers gain depends on the cores that are free.
        assert all(
            one["share"] < found["share"] / 2
            for one in without_the_machines_load(fixed)
            if one["cause"] == cause.name
        ), fixed


@pytest.mark.xdist_group("causes")
def test_each_cause_is_found_in_its_slow_example_and_not_in_the_fixed_one(cpu_causes):
    _, findings = cpu_causes
    on_a_cpu = [cause for cause in CAUSES if cause.example_needs != "cuda"]
    assert list(findings) == [cause.name for cause in on_a_cpu]
    for cause in on_a_cpu:
        check_example(cause, *findings[cause.name])


@pytest.mark.parametrize("job", samples("slow-jobs/*.py"))
def test_a_sample_job(job, tmp_path):
    expected = json.loads(job.with_name("expected.json").read_text())[job.stem]
    python("-m", "opscope", "run", "-o", tmp_path / "slow", job, "slow")
    findings = [one for one in opscope.load(tmp_path / "slow").explain() if one.where != "the machine"]
    found = next(finding for finding in findings[:2] if finding.cause in expected["causes"])
    line = next(at for at, text in enumerate(job.read_text().splitlines(), 1) if text.endswith("# cause"))
    assert not expected["line"] or f"{job.name}({line}): " in found.where


def test_the_manual_lists_each_cause():
    manual = (ROOT / "docs/explain.md").read_text("utf-8")
    assert [cause.name for cause in CAUSES if f"| `{cause.name}` |" not in manual] == []
