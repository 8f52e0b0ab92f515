"""The gate's decisions, on traces with known times. benchmarks/diff_gate.py measures it on real ones."""

import json
import random

import pytest
import torch

import opscope
from opscope.cli import main

LABEL = {"cat": "user_annotation"}


@pytest.fixture
def trace(tmp_path):
    def write(
        name,
        product=1000,
        python=1000,
        kernel=0,
        copies=1,
        steps=30,
        stalls=0,
        every_fifth=0,
        speed=1,
        op="aten::mm",
    ):
        noise, events, now = random.Random(name), [], 0

        def add(name, length, **more):
            events.append(
                {"ph": "X", "cat": "cpu_op", "name": name, "ts": now, "dur": length, "pid": 1, "tid": 1}
                | more
            )
            return length

        for step in range(steps):
            start = now
            if kernel:
                add("gemm", kernel, cat="kernel", pid=0)
            now += add(op, speed * product * noise.uniform(1, 1.05) + 5000 * (noise.random() < stalls))
            for small in range(12):
                now += add(f"aten::view{small}", speed)
            for _ in range(copies):
                now += add("aten::detach", 0.1)
            now += speed * python * noise.uniform(1, 1.05)
            now += every_fifth * (step % 5 == 4)
            add(f"ProfilerStep#{step}", now - start, ts=start, **LABEL)
            now += 0.01
        (tmp_path / name).write_text(json.dumps(events))
        return str(tmp_path / name)

    return write


def regressions(capsys, *arguments):
    status = main(["diff", *map(str, arguments), "--threshold", "20", "--format", "json"])
    found = {(one["measure"], one["name"]) for one in json.loads(capsys.readouterr().out)["regressions"]}
    assert status == bool(found)
    return found


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, set()),
        ({"steps": 60}, set()),
        ({"stalls": 0.4}, set()),
        ({"speed": 1.15}, set()),
        ({"product": 1300}, {("Self CPU", "aten::mm"), ("Self CPU", "(total)")}),
        ({"product": 1300, "speed": 0.9}, {("Self CPU", "aten::mm"), ("Self CPU", "(total)")}),
        ({"python": 1300}, {("Python", "(total)")}),
        (
            {"speed": 1.3},
            {("Wall", "(total)"), ("Python", "(total)"), ("Self CPU", "(total)"), ("Self CPU", "aten::mm")},
        ),
        ({"kernel": 650}, {("Device", "gemm"), ("Device", "(total)")}),
        ({"every_fifth": 300_000}, {("Wall", "(mean, but for the 2 slowest)")}),
        ({"copies": 2}, {("Calls", "aten::detach")}),
    ],
)
def test_what_fails_the_gate(trace, capsys, change, expected):
    assert regressions(capsys, trace("a", kernel=500), trace("b", **{"kernel": 500} | change)) == expected


def test_a_regression_must_pass_every_baseline(trace, capsys):
    quick, slow, new = trace("a"), trace("b", product=1200), trace("c", product=1300)
    assert regressions(capsys, quick, new) and not regressions(capsys, quick, slow, new)


def test_names_stay_text_in_markdown(trace, capsys):
    assert (
        main(["diff", trace("a"), trace("b", op="a|b\n<i>*"), "--format", "markdown", "--threshold", "5"])
        == 1
    )
    assert r"| a\|b\\n\<i\>\* | Self CPU | 0.000us |" in capsys.readouterr().out


def test_peak_memory_though_the_same_bytes_are_allocated(tmp_path, capsys):
    for name, held in (("a", 10), ("b", 13)):
        with opscope.profile(profile_memory=True) as prof:
            kept = [torch.empty(1000) for _ in range(held)]
            del kept
            for _ in range(13 - held):
                torch.empty(1000)
        prof.save(tmp_path / name)
    assert ("Peak memory", "cpu") in regressions(capsys, tmp_path / "a", tmp_path / "b")
    with opscope.profile() as prof:
        torch.empty(1)
    assert ("Peak memory", "cpu") in regressions(
        capsys, prof.save(tmp_path / "c"), tmp_path / "a", tmp_path / "b"
    )
    assert ("Peak memory", "cpu") not in regressions(capsys, tmp_path / "b", tmp_path / "a")


def test_a_partial_profile_passes_only_on_request(trace, tmp_path, capsys):
    whole = trace("a")
    partial = opscope.Profile(opscope.load(whole).trace.with_info(truncated=True)).save(tmp_path / "b")
    for options, status in (([], 2), (["--allow-partial"], 0)):
        assert main(["diff", whole, str(partial), "--threshold", "20", *options]) == status
        assert "Partial profile: b: The recording stopped at max_events" in capsys.readouterr().out


def test_a_failed_or_empty_run_does_not_pass(trace, tmp_path, capsys):
    whole = trace("a")
    for bad, said in (
        (opscope.load(whole).trace.with_info(has_failed=True), "failed"),
        (opscope.Trace(), "no ops"),
    ):
        assert main(["diff", whole, str(opscope.Profile(bad).save(tmp_path / "b")), "--threshold", "20"]) == 2
        assert said in capsys.readouterr().out


@pytest.mark.parametrize("grown", ["aten::embedding", "aten::softmax"])
def test_work_before_and_after_guessed_steps_is_compared(grown, tmp_path, capsys):
    def write(name, lengths):
        events, now = [], 0
        for op in ["aten::embedding", *["aten::mm", "aten::relu"] * 12, "aten::softmax"]:
            length = lengths.get(op, 10_000)
            events.append(
                {"ph": "X", "cat": "cpu_op", "name": op, "ts": now, "dur": length, "pid": 1, "tid": 1}
            )
            now += length + 1
        (tmp_path / name).write_text(json.dumps(events))
        return tmp_path / name

    before = write("before", {})
    assert regressions(capsys, before, write("noisy", {grown: 30_000})) == set()
    assert regressions(capsys, before, after := write("after", {grown: 200_000})) == {
        ("Wall", "(ops before the steps, and in the last)")
    }
    assert ("Before the first step" in str(opscope.load(after).explain())) == (grown == "aten::embedding")


@pytest.mark.parametrize(("speed", "is_said"), [(1.05, False), (1.6, True)])
def test_a_baseline_from_a_much_slower_machine_is_named(speed, is_said, trace, capsys):
    main(["diff", trace("before", speed=speed), trace("after"), "--threshold", "20"])
    assert ("can hide a regression" in capsys.readouterr().out) == is_said
