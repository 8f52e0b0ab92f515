"""What clients of today's torch.profiler pass and read."""

import inspect
import json

import pytest
import torch
from torch.profiler import ProfilerActivity

import opscope
from opscope.activity_profilers.common.device_activities import json_or_text
from support import torch_is_at_least

pytestmark = pytest.mark.skipif(not torch_is_at_least("2.13"), reason="this torch lacks them")


def exported(prof, folder):
    prof.export_chrome_trace(folder / "trace.json")
    return json.loads((folder / "trace.json").read_text())["traceEvents"]


@pytest.mark.parametrize("method", ["__init__", "key_averages", "export_chrome_trace", "export_stacks"])
def test_every_keyword_of_torchs_is_taken(method):
    ours, theirs = (
        inspect.signature(getattr(cls, method)).parameters
        for cls in (opscope.profile, torch.profiler.profile)
    )
    assert theirs.keys() - {"use_cuda"} <= ours.keys()


def test_activities_with_types():
    prof = opscope.profile(activities=[{ProfilerActivity.CPU: ["CPU_OP"]}])
    assert ProfilerActivity.CPU in prof.activities
    assert prof.activities == {ProfilerActivity.CPU} and prof.activities == {opscope.ProfilerActivity.CPU}
    with pytest.raises(ValueError, match="no activity type 'CPU_OPS'"):
        opscope.profile(activities=[{ProfilerActivity.CPU: ["CPU_OPS"]}])


def test_keyword_values(profiler, x, tmp_path):
    values = [
        {"file": 'a"b.py', "warps": warps, "scale": 0.5, "tuned": True, "names": ["x"]} for warps in (4, 8, 4)
    ]
    with opscope.profile(record_shapes=True) as prof:
        for keywords in values:
            with torch._C._profiler._RecordFunctionFast("fused", [x], keywords):
                x.neg()
    written = [event["args"] for event in exported(prof, tmp_path) if event["name"] == "fused"]
    assert all(args.items() >= keywords.items() for args, keywords in zip(written, values, strict=True))
    for one in (prof, opscope.load(prof.save(tmp_path / "saved")), opscope.load(tmp_path / "trace.json")):
        assert [event.kwinputs for event in one.events()] == [
            one for keywords in values for one in (keywords, {})
        ]


def test_keyword_values_that_json_lacks_become_none(profiler, x):
    keywords = {"nan": float("nan"), "inf": float("inf"), "large": 2**63 - 1, "text": "\u00e9"}
    with opscope.profile(record_shapes=True) as prof:  # noqa: SIM117
        with torch._C._profiler._RecordFunctionFast("fused", [x], keywords):
            pass
    assert prof.events()[0].kwinputs == keywords | {"nan": None, "inf": None}


@pytest.mark.parametrize(
    "text", ["", "NaN", "1e999", "float32", '"\ud800"', '"\\ud800"', "[" * 100_000], ids=range(7)
)
def test_a_tracers_value_that_is_not_json_stays_text(text):
    assert json_or_text(text) == text


def test_ids_join_an_execution_trace(native, x, tmp_path):
    observer = torch.profiler.ExecutionTraceObserver().register_callback(str(tmp_path / "graph.json"))
    with opscope.profile(execution_trace_observer=observer) as prof:
        x.tanh().exp()
    nodes = json.loads((tmp_path / "graph.json").read_text())["nodes"]
    wanted = {node["name"]: one["value"] for node in nodes for one in node["attrs"] if one["name"] == "rf_id"}
    found = {
        event["name"]: event["args"]["Record function id"]
        for event in exported(prof, tmp_path)
        if event["ph"] == "X"
    }
    assert len(found) == 2 and found.items() <= wanted.items()


def test_python_functions_and_module_ids(profiler, x, tmp_path):
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Tanh())
    with opscope.profile(with_stack=True) as prof:
        model(x), model(x)
    assert {row.key: row.count for row in prof.key_averages(include_python_functions=True)}[
        "nn.Module: Tanh_1"
    ] == 2
    ids = [
        event["args"]["Python module id"]
        for event in exported(prof, tmp_path)
        if "Module: Tanh" in event["name"]
    ]
    assert ids[0] != ids[1] and ids[:2] == ids[2:]


def test_a_stop_in_the_warm_up_gives_an_empty_result(x):
    with opscope.profile(schedule=opscope.schedule(wait=0, warmup=5, active=1)) as prof:
        x.neg()
    assert not prof.events()
    assert prof.key_averages().table() == "Partial profile: the profiler was stopped during its warm-up\n"
