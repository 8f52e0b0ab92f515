"""What silently changed after torch 1.12.1, each with its old value."""

import copy
import json
import pickle
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from opscope.trace.builder import TraceBuilder
from opscope.trace.contents import TraceInfo
from opscope.trace.records import EventKind, Signature, Track
from opscope_compat.autograd.old_view import OldView
from opscope_compat.autograd.profiler_util import FunctionEvent
from support import python, write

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
    assert "events" not in vars(prof.kineto_results.view)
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


def test_fields_are_in_vars_under_their_old_names(old, x):
    with old.profiler.profile() as prof:
        x.neg()
    row = prof.key_averages()[0]
    row.device_time_total = 5
    vars(row)["self_cuda_time_total"] = 4
    assert (vars(row)["cuda_time_total"], row.self_device_time_total) == (5, 4)
    assert vars(row)["self_cuda_memory_usage"] == vars(prof.function_events[0])["cuda_memory_usage"] == 0


def test_only_the_backward_op_has_the_forward_ops_number(old):
    with old.profiler.profile() as prof:
        torch.ones(3, requires_grad=True).sum().backward()
    number = named(prof, "aten::sum").sequence_nr
    linked = [event for event in prof.function_events if event.fwd_thread and event.sequence_nr == number]
    assert [event.name for event in linked] == ["SumBackward0"]


def test_a_label_is_not_repeated_on_the_device():
    builder = TraceBuilder()
    for name, category in (("label", "gpu_user_annotation"), ("gemm", "kernel")):
        signature = builder.signatures[Signature(name, EventKind.DEVICE, category, device_type=1)]
        builder.spans.append((0, 30_000, signature, builder.tracks[Track(1, 7)], -1, 0, False, -1, -1, 0))
    view = OldView(builder.build(TraceInfo(device="cuda")))
    for items in (view.key_averages(False, 0, False), view.events):
        assert [(item.key, item.self_device_time_total) for item in items] == [("gemm", 30)]


def test_legacy_stacks_are_innermost_first(old, x):
    model = torch.nn.Linear(8, 2)
    with old.profiler_legacy.profile(with_stack=True) as prof:
        model(x)
    functions = [frame.rpartition(": ")[2] for frame in named(prof, "aten::addmm").stack]
    assert functions[:3] == ["forward", "_call_impl", "test_legacy_stacks_are_innermost_first"]


def test_what_is_left_as_today(old):
    """Enum numbers, op names and the ops that torch itself runs cannot be brought back."""
    assert int(old.profiler.ProfilerActivity.CUDA) == int(torch.profiler.ProfilerActivity.CUDA) != 1
    weight = torch.ones(2, 2, requires_grad=True)
    with old.profiler.profile() as prof:
        with old.profiler.record_function("label"):
            pass
        torch.addmm(weight, weight, weight).sum().backward()
    assert [event.name for event in prof.function_events[:2]] == ["label", "aten::addmm"]
    wrapper = named(prof, "AddmmBackward0").cpu_parent
    assert wrapper.name == "autograd::engine::evaluate_function: AddmmBackward0"


def test_a_profile_sees_only_its_own_thread(old, x):
    def record():
        with old.profiler.profile() as prof:
            other = threading.Thread(target=x.exp)
            other.start()
            other.join()
            x.neg()
        return [row.key for row in prof.key_averages()]

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(record).result() == record() == ["aten::neg"]


@pytest.mark.slow
def test_the_legacy_profiler_records_rpc(tmp_path):
    code = """
        import sys, compat, torch
        from torch.distributed import rpc
        compat.install()
        options = {"init_method": f"file://{sys.argv[0]}.store", "_transports": ["uv"], "_channels": ["basic"]}
        rpc.init_rpc("w", rank=0, world_size=1, rpc_backend_options=rpc.TensorPipeRpcBackendOptions(**options))
        with torch.autograd.profiler_legacy.profile() as prof:
            rpc.rpc_sync("w", torch.neg, (torch.ones(2),))
        rpc.shutdown()
        print([(row.key, row.is_remote) for row in prof.key_averages() if "neg" in row.key])
    """
    if not torch.distributed.is_available() or sys.platform != "linux":
        pytest.skip("this needs RPC over Linux's loopback interface")
    done = python(write(tmp_path, {"a.py": code}) / "a.py", GLOO_SOCKET_IFNAME="lo", TP_SOCKET_IFNAME="lo")
    call = "rpc_sync#aten::neg(w -> w)"
    assert done.stdout == f"{[(call, False), (call + '#remote_op: aten::neg', True)]}\n"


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
@pytest.mark.parametrize("loader", ["user", "torch.serialization"])
def test_averages_pickled_by_old_torch(version, loader, installed):
    data = (DATA / f"averages-{version}.pickle").read_bytes()
    rows = eval("loads(data)", {"__name__": loader, "loads": pickle.loads, "data": data})
    assert rows.table(sort_by="cpu_time_total") == (DATA / f"averages-{version}.txt").read_text()
    assert rows.total_average().cuda_time_total == 0
    assert next(row.cpu_parent for row in rows if row.cpu_parent).cpu_children[0].cuda_memory_usage == 0
