import csv
import io
import json
import re
import stat

import pytest

import opscope
from kineto_file import KinetoFile
from opscope.cli import main
from opscope.formats.renderers import RENDERERS, Renderer
from opscope.formats.section import Column, Section
from opscope.results.gatherers import EachProfile
from opscope.results.reports import REPORTS, Report
from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.identity import ClassId, InstanceId, ModuleInfo
from opscope.trace.records import EventKind, Frame, Signature, Track
from support import python

KINDS = [(), ("op",), ("label",), ("allocation",), ("python_call",), ("label", "allocation", "python_call")]
ATTRIBUTES = [
    "cpu_time",
    "cpu_time_total",
    "self_cpu_time_total",
    "cuda_time_total",
    "self_device_time_total",
]
ATTRIBUTES += ["cpu_memory_usage", "self_cpu_memory_usage", "device_memory_usage", "self_cuda_memory_usage"]
ATTRIBUTES += ["count", "flops", "name", "key", "id", "start_ns", "end_ns"]


def tables_on(page):
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"), re.S)[1])
    return {table["name"]: table for table in (*data["tables"], *data["profiles"][0]["details"]["tables"])}


@pytest.fixture
def saved(recorded, tmp_path):
    return opscope.Profile(recorded.trace.with_info(rank=0, world_size=1)).save(tmp_path / "a.opscope")


@pytest.fixture
def with_kernels(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "dur": 5, "pid": 0, "tid": 7}
    (tmp_path / "gpu.json").write_text(json.dumps([kernel | {"ts": 0}, kernel | {"ts": 9}]))
    return tmp_path / "gpu.json"


@pytest.fixture
def served(tmp_path):
    trace = KinetoFile()
    trace.label("step[DECODE bs=4]", 0, 100)
    return trace.save(tmp_path / "server.json")


@pytest.fixture(scope="module")
def out_of_memory(tmp_path_factory):
    code = "import torch\nkept = torch.ones(2**20)\ntorch.empty(2**55)"
    folder = tmp_path_factory.mktemp("full")
    (folder / "job.py").write_text(code)
    python("-m", "opscope", "run", "job.py", cwd=folder, status=1)
    return folder / "job.opscope"


@pytest.mark.parametrize("by", REPORTS)
def test_every_report_comes_in_every_format(by, saved, with_kernels, served, tmp_path, request):
    saved = request.getfixturevalue("out_of_memory") if by in ("live", "thread") else saved
    saved = served if by == "stage" else saved
    saved = with_kernels if REPORTS[by].view == "Devices" else saved
    prof = opscope.load(saved)
    records = json.loads(prof.report(by, "json"))
    lines = list(csv.DictReader(io.StringIO(prof.report(by, "csv"))))
    assert [list(record) for record in records] == [list(line) for line in lines] != []
    assert prof.report(by).count("\n") > len(records[:30])
    assert main(["report", str(saved), "--by", by, "--html", str(tmp_path / "page.html")]) == 0
    assert len(records) in [table["rowCount"] for table in tables_on(tmp_path / "page.html").values()]


def test_one_entry_adds_a_report_or_a_format(saved, tmp_path, monkeypatch, capsys):
    def threads(trace):
        rows = [{"thread": track.thread + 700} for track in trace.tracks]
        return Section(name="busy_threads", title="Threads", columns=[Column("thread", "Number")], rows=rows)

    monkeypatch.setitem(REPORTS, "busy", Report(lambda: EachProfile(threads)))
    monkeypatch.setitem(RENDERERS, "title", Renderer(lambda sections: sections[0].title))
    for form, expected in {
        "text": "Number",
        "csv": "file,thread",
        "json": '"thread": 7',
        "title": "Threads",
    }.items():
        assert main(["report", str(saved), "--by", "busy", "--format", form]) == 0
        assert expected in capsys.readouterr().out
    opscope.load(saved).export_html(tmp_path / "page.html")
    assert "busy_threads" in tables_on(tmp_path / "page.html")


def test_unknown_reports_and_missing_options_are_named(recorded):
    with pytest.raises(ValueError, match="one of op, shape"):
        recorded.report("speed")
    with pytest.raises(ValueError, match="one of text, csv"):
        recorded.report(format="xml")
    with pytest.raises(opscope.ProfilerError, match="with_stack=True"):
        opscope.Profile(recorded.trace.with_info(with_stack=False)).report("module")
    with pytest.raises(opscope.ProfilerError, match="No profile has a rank"):
        recorded.report("rank")


def test_the_page_has_the_modules_device_time(tmp_path):
    from dataclasses import replace

    builder = TraceBuilder()
    host, stream = builder.tracks[Track(1, 1)], builder.tracks[Track(0, 7)]
    builder.add_call(start=0, end=9000, track=host, function=Frame("nn.Module: Linear_0", owner=0))
    op = builder.add_span(
        start=1000, end=2000, signature=builder.signatures[Signature("aten::mm")], track=host
    )
    gemm = builder.signatures[Signature("gemm", EventKind.DEVICE, "kernel", device_type=1)]
    builder.links[builder.add_span(start=3000, end=7000, signature=gemm, track=stream, is_async=True)] = op
    trace = builder.build(TraceInfo(device="cuda", with_stack=True))
    prof = opscope.Profile(replace(trace, owners=[ModuleInfo(InstanceId(1), ClassId(2), "Linear")]))
    prof.export_html(tmp_path / "page.html")
    modules = tables_on(tmp_path / "page.html")["modules"]
    titles, cells = prof.modules().table().splitlines()[::2]
    assert [column["title"] for column in modules["columns"]] == titles.split()
    assert modules["rows"][0]["texts"] == cells.split() == ["Linear", "1", "9.000us", "0.000us", "4.000us"]


@pytest.mark.parametrize("kinds", KINDS, ids=str)
def test_a_sorted_table_makes_only_the_events_that_it_shows(recorded, saved, kinds):
    every = list(recorded.events(*kinds))
    for attribute in ATTRIBUTES:
        prof = opscope.load(saved)
        table = prof.events(*kinds).table(attribute, row_limit=3, max_name_column_width=None)
        made = [view for view in prof.trace.tree.views.values() if isinstance(view, opscope.Event)]
        expected = sorted(
            every, key=lambda event: getattr(event, attribute.replace("cuda", "device")), reverse=True
        )
        assert {event.id for event in made} == {every[0].id, *(event.id for event in expected[:3])}
        total = sum(event.self_cpu_time_total for event in every)
        assert f"Self CPU time total: {opscope.units.format_time(total)}" in table


def test_tables_sort_by_any_other_attribute_and_keep_to_the_top_level(recorded):
    first = max(recorded.events(), key=lambda event: event.sequence_nr)
    assert first.name[:30] in recorded.table("sequence_nr", 1)
    assert "aten::addmm" not in recorded.table("cpu_time_total", -1, top_level_events_only=True)
    assert "Optimizer.step" in recorded.table("cpu_time_total", -1, top_level_events_only=True)
    with pytest.raises(AttributeError, match="cannot sort by 'speed'"):
        recorded.table("speed")


@pytest.mark.parametrize("kinds", KINDS, ids=str)
def test_exported_stacks_hold_the_time_of_the_selection(recorded, kinds, tmp_path):
    events = recorded.events(*kinds)
    events.export_stacks(tmp_path / "stacks.txt")
    times = [int(line.rsplit(" ", 1)[1]) for line in (tmp_path / "stacks.txt").read_text().splitlines()]
    lost_to_rounding = len(recorded.trace.frames)
    expected = sum(event.self_cpu_time_total for event in events if event.stack)
    assert expected - lost_to_rounding <= sum(times) <= expected + 1


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_every_writer_keeps_a_files_mode(recorded, tmp_path, mode):
    rows, events = recorded.key_averages(), recorded.events()
    writers = [recorded.save, recorded.export_chrome_trace, recorded.export_html, recorded.export_stacks]
    for number, write in enumerate([*writers, rows.to_csv, rows.to_json, events.export_chrome_trace]):
        path = tmp_path / str(number)
        path.write_text("old")
        path.chmod(mode)
        write(path)
        assert path.read_bytes() != b"old"
        assert stat.S_IMODE(path.stat().st_mode) == mode


def test_the_draft_of_a_private_file_is_private(tmp_path):
    from opscope.utils.files import replacing

    (tmp_path / "a").write_text("old")
    with replacing(tmp_path / "a"):
        (draft,) = tmp_path.glob(".*.part")
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600


@pytest.mark.parametrize("by", ["kernel", "idle"])
def test_a_limit_of_zero_does_not_claim_that_nothing_was_recorded(by, with_kernels):
    assert "left out" in opscope.load(with_kernels).report(by, row_limit=0)
