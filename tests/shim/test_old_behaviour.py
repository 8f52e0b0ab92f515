"""What silently changed after torch 1.12.1, each with its old value."""

import copy
import json
import pickle
import re
import time
from pathlib import Path

import pytest
import torch

from opscope_compat.autograd.profiler_util import FunctionEvent

DATA = Path(__file__).parent / "data"


def named(prof, name):
    return next(event for event in prof.function_events if event.name == name)


@pytest.fixture
def stacked(old, profiler):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))

    def forward():
        with old.profiler.record_function("label"):
            time.sleep(0.02)
            return model(torch.ones(256, 4))

    with old.profiler.profile(with_stack=True) as prof:
        forward()
    return prof


def test_stacks_are_filled_outermost_first(stacked, tmp_path):
    frames = [re.sub(r".*\(\d+\): ", "", frame) for frame in named(stacked, "aten::addmm").stack]
    tail = [
        "forward",
        "nn.Module: Sequential",
        "forward",
        "nn.Module: Linear",
        "forward",
        "<built-in function linear>",
    ]
    assert frames[-7:] == ["stacked", *tail]
    stacked.export_stacks(tmp_path / "stacks")
    assert "<built-in_function_linear>;torch/nn/modules/linear.py" in (tmp_path / "stacks").read_text()
    stacked.export_chrome_trace(tmp_path / "trace")
    (event,) = [
        one
        for one in json.loads((tmp_path / "trace").read_text())["traceEvents"]
        if one["name"] == "aten::addmm"
    ]
    assert event["args"]["Call stack"] == ";".join(named(stacked, "aten::addmm").stack) + ";"


def test_python_frames_stay_out_of_events_and_rows(stacked):
    rows = stacked.key_averages()
    assert all(row.key == "label" or row.key.startswith("aten::") for row in rows)
    assert rows[0].self_cpu_time_total >= 20_000
    assert named(stacked, "label").cpu_parent is None
    assert named(stacked, "aten::linear").cpu_parent.name == "label"


def test_a_table_shows_five_frames_at_most(stacked):
    rows = stacked.key_averages(group_by_stack_n=9)
    assert len(rows[0].stack) == 9
    assert "Source Location" in rows.table()
    assert len(rows.table(row_limit=1).splitlines()) == 3 + 5 + 1 + 2


@pytest.mark.parametrize(("by_shape", "frames"), [(False, 0), (True, 0), (True, 200)])
def test_rows_from_the_columns_equal_rows_from_the_objects(old, by_shape, frames):
    weight = torch.randn(8, 8, requires_grad=True)
    with old.profiler.profile(with_stack=True, with_flops=True, profile_memory=True) as prof:
        for _ in range(3):
            (weight @ weight).mean().backward()
    fast = prof.key_averages(by_shape, frames)
    assert prof._function_events is None
    slow = prof.function_events.key_averages(by_shape, frames)
    for options in ({"row_limit": -1}, {"top_level_events_only": True}):
        assert fast.table(**options) == slow.table(**options)
    assert [row.cpu_parent for row in fast] == [row.cpu_parent for row in slow]


def test_there_is_nothing_to_read_before_the_end(old):
    profile = old.profiler.profile()
    assert profile.function_events is None
    with profile:
        assert (profile.function_events, str(profile)) == (None, "<unfinished torch.autograd.profile>")
        for read in (profile.key_averages, profile.table, profile.total_average, profile._check_finish):
            with pytest.raises(RuntimeError, match="didn't finish"):
                read()
    assert profile.function_events == []
    with pytest.raises(RuntimeError, match="not reentrant"), profile:
        pass


def test_nesting_is_refused(old, x):
    with old.profiler.profile() as outer:
        with pytest.raises(RuntimeError, match="already enabled"), old.profiler.profile():
            pass
        x @ x
    assert named(outer, "aten::mm")


def test_memory_units(old):
    with old.profiler.profile(profile_memory=True) as prof:
        kept = [torch.empty(1024), torch.ones(3)]
    assert re.search(r"4\.01 Kb.*\n.* 12 b", prof.key_averages().table())
    assert (named(prof, "aten::empty").cpu_memory_usage, len(kept)) == (4096, 2)


def test_trace_files(old, tmp_path, x):
    with old.profiler.profile() as prof:
        x @ x
    for path in (tmp_path / "new" / "a.json", str(tmp_path / "b.json.gz"), tmp_path / "again.json"):
        prof.export_chrome_trace(path)
        (event,) = [
            one for one in json.loads(Path(path).read_text())["traceEvents"] if one["name"] == "aten::mm"
        ]
        assert type(event["ts"]) is type(event["dur"]) is int
        assert event["ts"] / 1e6 == pytest.approx(time.time(), abs=60)
    prof.function_events.export_chrome_trace(tmp_path / "array.json")
    assert json.loads((tmp_path / "array.json").read_text())[0]["pid"] == "CPU functions"


def test_times_are_whole_microseconds_but_not_in_the_legacy_profiler(old, x):
    for module, kind in ((old.profiler, int), (old.profiler_legacy, float)):
        with module.profile() as prof:
            x @ x
        row, event = prof.key_averages()[0], prof.function_events[0]
        assert {type(row.cpu_time_total), type(event.self_cpu_time_total), type(event.time_range.start)} == {
            kind
        }
        assert event.is_legacy == (kind is float)


def test_a_write_to_cuda_time_reaches_the_table(old, x):
    with old.profiler.profile() as prof:
        x @ x
    rows = prof.key_averages()
    assert getattr(rows[0], "cuda_time_total", "absent") == 0
    rows[0].cuda_time_total = rows[0].self_cuda_time_total = 1500
    assert re.search(r"CUDA total.*1\.500ms", rows.table(sort_by="cuda_time_total"), re.S)


def test_events_made_by_hand(old):
    event = old.profiler.FunctionEvent(1, "op", 2, 0, 10, 7, [[3]], cuda_memory_usage=64)
    event.append_kernel("first", 0, 5)
    event.append_kernel("second", 0, 20, 24)
    assert (event.fwd_thread, event.input_shapes, event.cuda_time_total, event.cuda_memory_usage) == (
        7,
        [[3]],
        9,
        64,
    )
    assert (event.kernels[1].interval.start, event.kernels[0].interval.elapsed_us()) == (20, 5)
    assert " cuda_time=9.000us " in repr(event)
    events = old.profiler.EventList([event], use_cuda=True, profile_memory=True)
    events._build_tree()
    assert events._use_cuda is True
    assert "Self CUDA Mem" in events.key_averages().table()


def test_a_label_shares_the_row_of_an_op_of_its_name(old, x):
    with old.profiler.profile() as prof:
        with old.profiler.record_function("aten::mm"):
            x + x
        torch.mm(x, x)
    assert [row.count for row in prof.key_averages() if row.key == "aten::mm"] == [2]


def test_flops_and_scope_are_those_of_1_12(old, x):
    with old.profiler.profile(with_flops=True) as prof, old.profiler.record_function("label"):
        x @ x
    assert "Total KFLOPs" in prof.key_averages().table()
    assert (named(prof, "label").scope, named(prof, "aten::mm").flops) == (7, 1024)


def test_pickling(old, x):
    with old.profiler.profile() as prof:
        x @ x
    for clone in (pickle.loads(pickle.dumps(prof)), copy.deepcopy(prof)):
        assert clone.key_averages().table() == prof.key_averages().table()
    rows = pickle.loads(pickle.dumps(prof.key_averages()))
    assert rows.table() == prof.key_averages().table()
    assert isinstance(rows[1].cpu_parent, FunctionEvent)


@pytest.mark.filterwarnings("ignore::compat.ProfilerDeprecationWarning")
@pytest.mark.parametrize("version", ["1.12.1", "1.8.1"])
def test_averages_pickled_by_old_torch(version, installed):
    rows = pickle.loads((DATA / f"averages-{version}.pickle").read_bytes())
    assert rows.table(sort_by="cpu_time_total") == (DATA / f"averages-{version}.txt").read_text()
    assert rows.total_average().cuda_time_total == 0
    assert next(row.cpu_parent for row in rows if row.cpu_parent).cpu_children[0].cuda_memory_usage == 0
