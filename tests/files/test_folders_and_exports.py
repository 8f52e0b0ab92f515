"""Folders as jobs leave them, exports that viewers accept, and files that must not be lost."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest
import torch

import opscope
from opscope.cli import main
from support import python, samples, write


def event(name, ts, dur, cat="cpu_op", pid=1, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def trace_of(*events, rank=None, world_size=2):
    head = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": world_size}}
    return json.dumps(head | {"traceEvents": events})


def events_in(path, phases="X"):
    events = json.loads(path.read_text(), parse_constant=pytest.fail)["traceEvents"]
    return [one for one in events if one["ph"] in phases]


def crossing(path):
    tracks, found = defaultdict(list), []
    for one in events_in(path):
        start = round(one["ts"] * 1000)
        tracks[one["pid"], one["tid"]].append((start, -start - round(one["dur"] * 1000), one["name"]))
    for slices in tracks.values():
        ends = []
        for start, negative_end, name in sorted(slices):
            while ends and ends[-1] <= start:
                ends.pop()
            if -negative_end < start or (ends and -negative_end > ends[-1]):
                found.append(name)
            else:
                ends.append(-negative_end)
    return found


@pytest.fixture
def report(capsys):
    def run(*arguments, status=0):
        assert main(["report", *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def test_python_calls_nest_with_labels_and_come_back_whole(profiler, tmp_path):
    model = torch.nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with opscope.profile(with_stack=True, schedule=opscope.schedule(wait=0, warmup=0, active=9)) as prof:
        prof.add_metadata_json("loss", "NaN")
        for batch in torch.utils.data.DataLoader(torch.ones(8, 8), batch_size=4):
            model(batch).sum().backward()
            optimizer.step()
            prof.step()
    prof.export_chrome_trace(tmp_path / "a.json")
    assert not crossing(tmp_path / "a.json")
    calls, loaded = prof.trace.calls, opscope.load(tmp_path / "a.json").trace.calls
    assert sorted(zip(loaded.start, loaded.end, strict=True)) == sorted(
        zip(calls.start, calls.end, strict=True)
    )


def test_overlapping_kernels_get_lanes_and_keep_their_arrows(tmp_path):
    spans = [("a", 0, 10), ("b", 5, 10), ("c", 6, 2), ("d", 20, 5)]
    events = [event(*one, "kernel", 0, 7, grid=[1, 2, 3]) for one in spans]
    events += [event("label", 12, 10, "gpu_user_annotation", 0, 7)]
    others = [
        {"ph": "f", "cat": "ac2g", "name": "ac2g", "id": 4, "pid": 0, "tid": 7, "ts": 5, "bp": "e"},
        {"ph": "C", "name": "power", "pid": 0, "tid": 0, "ts": 3, "args": {"watts": 70.5}},
        {"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "ts": 0, "args": {"name": "my GPU"}},
    ]
    write(tmp_path, {"a.json": trace_of(*events, *others)})
    opscope.load(opscope.load(tmp_path / "a.json").save(tmp_path / "a.opscope")).export_chrome_trace(
        tmp_path / "b.json"
    )
    tids = {one["name"]: one["tid"] for one in events_in(tmp_path / "b.json")}
    assert tids["a"] == tids["d"] == 7
    assert len({tids["a"], tids["b"], tids["c"]}) == 3
    assert not crossing(tmp_path / "b.json")
    others[0]["tid"] = tids["b"]
    assert all(one in events_in(tmp_path / "b.json", "fCM") for one in others)
    again = opscope.load(tmp_path / "b.json").events("device")
    assert {(one.device_resource_id, str(one.args.get("grid"))) for one in again} == {
        (7, "[1, 2, 3]"),
        (7, "None"),
    }


@pytest.mark.parametrize("path", samples("*-traces/*.json.gz"))
def test_real_traces_nest_once_exported(path, tmp_path):
    opscope.load(path).export_chrome_trace(tmp_path / "a.json")
    assert not crossing(tmp_path / "a.json")


@pytest.fixture
def job(tmp_path):
    files = {
        f"job/iteration_{cycle}/rank{rank}.json": trace_of(
            event("mm", 1000 * cycle, 10),
            event("gloo:all_reduce", 1000 * cycle + 20, 90 - 80 * rank),
            rank=rank,
        )
        for cycle in range(2)
        for rank in range(2)
    }
    return write(tmp_path, files | {"job/api.json": trace_of(event("serve", 0, 5))}) / "job"


def test_every_capture_counts_in_its_own_place(job, report):
    out, err = report(job, "--format", "json", "--strict", "--trace", job / "merged.json")
    assert {row["key"]: row["count"] for row in json.loads(out)} == {
        "mm": 4,
        "gloo:all_reduce": 4,
        "serve": 1,
    }
    assert "5 profiles are treated as one job" in err
    assert len({one["pid"] for one in events_in(job / "merged.json")}) == 5
    opscope.load(job / "api.json").save(job / "copy.opscope")
    out, err = report(job, "--by", "rank", "--format", "json")
    assert [(row["rank"], row["waiting"]) for row in json.loads(out)] == [(0, 160), (1, 0)]
    assert err.count("is skipped") == 2


def test_what_is_missing_is_said_in_every_output(job, report, tmp_path):
    write(
        job,
        {"iteration_1/rank1.json": '{"traceEvents": [', "rank3.json": trace_of(event("mm", 0, 1), rank=3)},
    )
    page, merged = tmp_path / "a.html", tmp_path / "a.json"
    texts = [report(job).out, report(job, "--format", "csv").err]
    report(job, "--html", page, "--trace", merged)
    texts += [
        page.read_text(),
        str(opscope.load(merged).trace.info.gaps),
        report(job, "--strict", status=2).err,
    ]
    for text in texts:
        assert all(
            part in text
            for part in ("rank1.json: The file is truncated", "missing ranks: 2", "fewer captures")
        )


@pytest.mark.parametrize(
    ("option", "kept"),
    [(["--steps", "1:3"], [1, 2]), (["--within", "odd"], [1, 3]), (["--time", "300us:1s"], [3])],
)
def test_a_trace_is_cut_with_the_kernels_that_it_launched(option, kept, report, tmp_path):
    events = []
    for step in range(4):
        at, ids = 100 * step, {"External id": step + 1}
        events += [
            event(f"ProfilerStep#{step}", at, 99, "user_annotation"),
            event("odd" if step % 2 else "even", at + 1, 50, "user_annotation"),
            event(f"op{step}", at + 2, 10, **ids),
            event(f"kernel{step}", at + 250, 10, "kernel", 0, **ids),
            {"ph": "s", "cat": "ac2g", "id": step, "pid": 1, "tid": 1, "ts": at + 2},
            {"ph": "f", "cat": "ac2g", "id": step, "pid": 0, "tid": 1, "ts": at + 250},
        ]
    write(tmp_path, {"a.json": trace_of(*events, rank=1)})
    assert (
        "The profile is cut to"
        in report(tmp_path / "a.json", *option, "--strict", "--trace", tmp_path / "b.json").out
    )
    names = sorted(one["name"] for one in events_in(tmp_path / "b.json") if one["cat"] != "user_annotation")
    assert names == [f"{kind}{step}" for kind in ("kernel", "op") for step in kept]
    assert sorted(one["id"] for one in events_in(tmp_path / "b.json", "sf")) == sorted(kept * 2)
    assert opscope.load(tmp_path / "b.json").trace.info.rank == 1
    assert "has only steps 0 to 3" in report(tmp_path / "a.json", "--steps", "7:9", status=2).err


def test_no_command_writes_over_a_file_of_another_kind(job, report, tmp_path):
    source = job / "api.json"
    precious = [
        opscope.load(source).save(tmp_path / "a.opscope"),
        job / "iteration_0/rank0.json",
        tmp_path / "a.py",
    ]
    precious[2].write_text("print(1)\n")
    before = [path.read_bytes() for path in precious]
    for path in precious:
        for option in ("--html", "--trace"):
            assert "not overwritten" in report(option, path, source, status=2).err
        assert (
            "not a usage record" in python("-m", "compat.run", "--record", path, precious[2], status=2).stderr
        )
    assert (
        "not overwritten" in python("-m", "opscope", "run", "-o", precious[2], precious[2], status=2).stderr
    )
    assert [path.read_bytes() for path in precious] == before
    for _ in range(2):
        report(source, "--html", tmp_path / "a.html", "--trace", tmp_path / "a.json.gz")


def test_control_codes_stay_out_of_csv_and_stacks(tmp_path):
    name = "a\x1b[31m\x00\x9bb"
    write(tmp_path, {"a.json": trace_of(event(name, 0, 9, "python_function"), event(name, 1, 5))})
    prof = opscope.load(tmp_path / "a.json")
    prof.export_stacks(tmp_path / "stacks")
    assert (tmp_path / "stacks").read_text() == "a_[31m__b 5\n"
    assert r"a\x1b[31m\x00\x9bb" in prof.key_averages().to_csv()


def test_a_closed_pipe_is_no_error_and_the_limit_can_be_set(job, report):
    command = [sys.executable, "-m", "opscope", "report", job / "api.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert "limit of 51 bytes" in report(job / "api.json", "--max-bytes", "0.05K", status=2).err


def test_links_globs_cuts_and_repaired_copies_in_a_folder(job, report, tmp_path):
    (job / "iteration_1").rename(tmp_path / "elsewhere")
    (job / "iteration_1").symlink_to(tmp_path / "elsewhere")
    (job / "loop").symlink_to(job)
    report(job, "--strict", "--trace", job / "merged.json")
    files = [*job.glob("iteration_*/*"), job / "merged.json"]
    assert json.loads(report(*files, "--format", "json").out)[1]["count"] == 4
    report(job / "iteration_0/rank0.json", "--time", "0:15us", "--trace", job / "cut.json")
    assert "counted twice" in report(job).out
    assert "by its own report" in report(job, "--trace", job / "cut.json", status=2).err


def test_a_rank_without_the_chosen_part_is_missing(job, report):
    write(
        job,
        {f"iteration_{cycle}/rank1.json": trace_of(event("other", cycle, 1), rank=1) for cycle in range(2)},
    )
    assert "missing ranks: 1" in report(job, "--within", "mm", "--strict", status=2).err
