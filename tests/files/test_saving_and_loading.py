import csv
import gzip
import io
import json
import re
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import opscope
from opscope.formats import saved
from support import run_code, samples

DATA = Path(__file__).parent / "data"


def described(prof):
    names = (
        "trace_name",
        "kind",
        "time_range",
        "thread",
        "input_shapes",
        "flops",
        "scope",
        "stack",
        "sequence_nr",
    )
    names += ("concrete_inputs", "self_cpu_time_total", "device_time_total", "self_cpu_memory_usage")
    return [
        [*(getattr(event, name) for name in names), event.parent and event.parent.name]
        for event in prof.events()
    ]


def test_a_saved_profile_comes_back_whole(recorded, tmp_path):
    loaded = opscope.load(recorded.save(tmp_path / "a.opscope"))
    assert described(loaded) == described(recorded)
    assert loaded.trace.info == recorded.trace.info
    assert (loaded.modules().table(), loaded.memory().table()) == (
        recorded.modules().table(),
        recorded.memory().table(),
    )
    assert [vars(owner) for owner in loaded.trace.owners] == [vars(owner) for owner in recorded.trace.owners]


def test_an_empty_profile(tmp_path):
    with opscope.profile() as prof:
        pass
    prof.export_chrome_trace(tmp_path / "a.json")
    prof.export_html(tmp_path / "a.html")
    assert (
        list(opscope.load(prof.save(tmp_path)).events())
        == list(opscope.load(tmp_path / "a.json").events())
        == []
    )


def test_size(tmp_path):
    weight = torch.ones(4, 4, requires_grad=True)
    with opscope.profile() as prof:
        for _ in range(500):
            (weight @ weight).mean().backward()
    assert prof.save(tmp_path / "a").stat().st_size <= 25 * len(prof.events())


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_keeps_opening_and_needs_no_torch(version):
    done = run_code(f"""
        import sys
        sys.modules["torch"] = None
        import opscope
        prof = opscope.load({str(DATA / f"version-{version}.opscope")!r})
        print(prof.key_averages(True, 2).table(row_limit=-1), prof.modules().table(), prof.memory().table())
    """)
    assert done.stdout == (DATA / f"version-{version}.txt").read_text()


def test_stored_lines_keep_opening():
    prof = opscope.load(DATA / "version-4.opscope")
    assert prof.lines()[0].where == "job.py(10): <module>"
    assert all(step.resident_bytes for step in prof.steps())


def test_a_stored_journal_keeps_opening():
    journal, saved = (opscope.load(DATA / f"{name}.opscope") for name in ("journal-1", "version-3"))
    assert journal.key_averages(True, 2).table(row_limit=-1) == saved.key_averages(True, 2).table(
        row_limit=-1
    )


@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_our_chrome_trace_survives_export_and_load(recorded, name, tmp_path):
    recorded.export_chrome_trace(tmp_path / name)
    loaded = opscope.load(tmp_path / name)
    assert described(loaded) == described(recorded)
    assert loaded.trace.info.metadata["note"] == recorded.trace.info.metadata["note"]


def test_torchs_own_traces(tmp_path, x):
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as theirs:
        (x @ x).sum(0).div_(2)
    theirs.export_chrome_trace(str(tmp_path / "object.json"))
    theirs.events().export_chrome_trace(str(tmp_path / "array.json"))
    (tmp_path / "windows.json").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "array.json").read_bytes().replace(b", {", b",\r\n{")
    )

    def rows(prof, *more):
        return [
            [getattr(row, name) for name in ("key", "count", *more)]
            for row in prof.key_averages(bool(more))
            if "aten" in row.key
        ]

    assert rows(opscope.load(tmp_path / "windows.json")) == rows(theirs)
    more = ("input_shapes", "self_cpu_memory_usage")
    assert rows(opscope.load(tmp_path / "object.json"), *more) == rows(theirs, *more)


def test_kernels_launches_and_unknown_categories(tmp_path):
    def event(category, name, place, ts, dur, **args):
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": place[0],
            "tid": place[1],
            "ts": ts,
            "dur": dur,
            "args": args,
        }

    events = [
        event("cpu_op", "aten::mm", (9, 9), 0, 10, **{"External id": 1}),
        event("cpu_op", "aten::add", (9, 9), 20, 10, **{"External id": 5}),
        event("cuda_runtime", "cudaLaunchKernel", (9, 9), 2, 3, correlation=5, **{"External id": 5}),
        event("gpu_user_annotation", "step", (0, 7), 39, 30),
        event("kernel", "gemm", (0, 7), 40, 25.5, correlation=5, grid=[1, 2, 3], **{"External id": 5}),
        event("vendor", "fan", ("board", "fans"), 0, 100),
    ]
    (tmp_path / "a.json").write_text(json.dumps(events))
    prof = opscope.load(tmp_path / "a.json")
    by_name = {event.name: event for event in prof.events()}
    assert (by_name["gemm"].parent.name, by_name["gemm"].args["grid"], by_name["fan"].activity_type) == (
        "aten::mm",
        [1, 2, 3],
        "vendor",
    )
    assert (
        prof.key_averages()
        .table()
        .endswith("Self CPU time total: 20.000us\nSelf CUDA time total: 25.500us\n")
    )


def is_in_no_op(event):
    parent = event.cpu_parent
    return parent is None or (parent.is_user_annotation and is_in_no_op(parent))


@pytest.mark.parametrize("path", samples("gpu-traces/*.json.gz"))
def test_real_gpu_traces(path, tmp_path):
    row = re.search(rf"`{path.name}`.*\| ([\d,]+) \| ([\d,.]+) \|", path.with_name("README.md").read_text())
    prof = opscope.load(path)
    kernels = [event for event in prof.events("device") if event.activity_type == "kernel"]
    assert [len(kernels), sum(kernel.device_time_total for kernel in kernels)] == pytest.approx(
        [float(cell.replace(",", "")) for cell in row.groups()]
    )
    launches = {
        event.args["correlation"]: event for event in prof.events() if event.activity_type == "cuda_runtime"
    }
    for kernel in kernels:
        if launch := launches.get(kernel.args["correlation"]):
            assert kernel.parent.start_ns <= launch.start_ns <= kernel.parent.end_ns
            assert kernel.parent.activity_type != "cuda_runtime" or is_in_no_op(launch)
    prof.export_chrome_trace(tmp_path / "again.json")
    for copy in (tmp_path / "again.json", prof.save(tmp_path / "a.opscope")):
        assert opscope.load(copy).key_averages().table(row_limit=-1) == prof.key_averages().table(
            row_limit=-1
        )


def test_holistic_trace_analysis_reads_our_export(recorded, tmp_path):
    analysis = pytest.importorskip("hta.trace_analysis")
    recorded.export_chrome_trace(tmp_path / "rank0.json")
    parsed = analysis.TraceAnalysis(trace_dir=str(tmp_path)).t
    names = parsed.get_trace(0)["name"].map(parsed.symbol_table.get_sym_table().__getitem__)
    assert (names == "aten::addmm").sum() == 1


def zipped(header):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(*header)
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG", "neither"),
        (b'{"a": 1}', "no list of traceEvents"),
        (b'[{"name": 1}]', "none of its entries is a valid trace event"),
        (b'{"traceEvents": [{"ph": "X"', "truncated"),
        (gzip.compress(b"[]" * 99)[:-9], "truncated"),
        (gzip.compress(b"[" + b" " * 10**6), "limit of 100,000"),
        (b"[" * 100_001, "limit of 100,000"),
        (zipped(("data.pkl", "")), "not a saved profile"),
        (zipped(("opscope.json", '{"version": 99}')), "version 99 needs a newer"),
        (zipped(("opscope.json", '{"version": 1}'))[:-9], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(content, cause, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(opscope.FormatError, match=f"bad: .*{cause}"):
        opscope.load(tmp_path / "bad", max_bytes=100_000)


@pytest.mark.parametrize(
    ("member", "old", "new", "cause"),
    [
        ("opscope.json", b'"version":4', b'"version":"4"', r"Expected `int`, got `str` - at `\$.version`"),
        ("opscope.json", b'"tracks"', b'"other"', "missing required field `tracks`"),
        ("opscope.json", b'"Linear"', b"7", r"Expected `str`, got `int` - at `\$.cls_name`"),
        ("opscope.json", b'"TensorId":[', b'"TensorId":[null,', "Expected `int`, got `null`"),
        ("opscope.json", b",0,[[4,8]", b',0,[[4,"8"]', r"Expected `int \| array`, got `str`"),
        ("spans/end", b"\0" * 8, b"", "spans/end has the wrong length"),
    ],
)
def test_a_damaged_saved_profile_names_what_is_wrong(recorded, member, old, new, cause, tmp_path):
    with (
        zipfile.ZipFile(recorded.save(tmp_path / "good")) as good,
        zipfile.ZipFile(tmp_path / "bad", "w") as bad,
    ):
        for name in good.namelist():
            data = good.read(name)
            bad.writestr(name, data.replace(old, new) if name == member else data)
    with pytest.raises(opscope.FormatError, match=f"bad: The saved profile is .*damaged .*{cause}"):
        opscope.load(tmp_path / "bad")


@pytest.mark.parametrize("bug", [TypeError, KeyError, AttributeError, ValueError])
def test_our_own_bug_is_not_blamed_on_the_file(bug, monkeypatch):
    monkeypatch.setattr(saved, "Trace", Mock(side_effect=bug))
    with pytest.raises(bug) as raised:
        opscope.load(DATA / "version-3.opscope")
    assert raised.type is bug


def test_data_frames_csv_json_and_jupyter(recorded, label):
    rows = recorded.key_averages()
    frame = recorded.to_pandas()
    sums = frame.groupby("name", observed=True)["self_cpu_time_total"].sum()
    assert sums["aten::addmm"] == next(row.self_cpu_time_total for row in rows if row.key == "aten::addmm")
    assert recorded.to_arrow()["name"].to_pylist() == list(frame["name"])
    assert list(frame.loc[frame["name"] == "aten::relu", "module"]) == ["1"]
    assert (
        json.loads(rows.to_json())[0]["key"]
        == rows.to_pandas()["key"][0]
        == rows.to_arrow()["key"][0].as_py()
        == label
    )
    assert next(csv.DictReader(io.StringIO(rows.to_csv(), newline="")))["key"] == f"'{label}"
    assert "Self CPU" in recorded._repr_html_()
    assert "<img" not in recorded._repr_html_()
