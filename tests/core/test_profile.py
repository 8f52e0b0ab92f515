import dataclasses
import gc
import gzip
import json
import pickle
import time

import pytest
import torch

import opscope
from opscope import EventKind
from opscope.trace.events import Event
from support import torch_is_at_least

pytestmark = pytest.mark.usefixtures("profiler")
AWKWARD = 'say "hi"\n\\ 100%d; naïve 模型 \x1b[31m'


def counts(prof):
    return {row.key: row.count for row in prof.key_averages()}


def test_a_table_makes_no_event_objects(x):
    with opscope.profile() as prof:
        for _ in range(50):
            x @ x
    gc.collect()
    before = sum(type(thing).__module__ == Event.__module__ for thing in gc.get_objects())
    assert "aten::mm" in prof.key_averages().table(sort_by="self_cpu_time_total")
    assert sum(type(thing).__module__ == Event.__module__ for thing in gc.get_objects()) == before


def test_times_are_microseconds_on_the_unix_clock():
    before = time.time_ns()
    with opscope.profile(with_stack=True) as prof, opscope.record_function("wait"):
        time.sleep(0.02)
    (wait,) = prof.events()
    assert before <= wait.start_ns < wait.end_ns <= time.time_ns()
    assert 20_000 <= wait.self_cpu_time_total == pytest.approx(wait.time_range.elapsed_us())
    assert wait.cpu_parent is None


def test_disabled():
    profile = opscope.profile(enabled=False)
    with profile as entered:
        profile.step()
    assert entered is None
    with pytest.raises(opscope.ProfilerError, match="enabled=False"):
        profile.key_averages()


def test_reading_too_early_says_why():
    prof = opscope.profile()
    with pytest.raises(opscope.ProfilerError, match="not been started"):
        prof.events()
    with prof, pytest.raises(opscope.ProfilerError, match="still running"):
        prof.key_averages()
    assert prof.has_result
    assert (list(prof.events()), prof.key_averages().table()) == ([], "")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"activities": []}, "nothing to record"),
        ({"activities": [3]}, "must be a ProfilerActivity"),
        ({"activities": "cpu"}, "must be a list"),
        ({"max_events": 0}, "max_events"),
        ({"state": "fast"}, "ProfilerState"),
        ({"activities": ["cuda"], "state": "cuda_events"}, "needs ProfilerActivity.CPU"),
        ({"schedule": lambda step: "yes"}, "must return a ProfilerAction"),
    ],
)
def test_bad_options(options, error):
    with pytest.raises((TypeError, ValueError), match=error):
        opscope.profile(**options)


def test_the_config_is_immutable():
    config = opscope.profile(with_flops=True).config
    assert config.record_shapes
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.with_stack = True


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.parametrize("state", list(opscope.ProfilerState))
def test_an_absent_device_warns_and_records_the_cpu(state, x):
    with pytest.warns(opscope.ProfilerWarning, match="CUDA is not available") as caught:
        profile = opscope.profile(activities=["cpu", torch.profiler.ProfilerActivity.CUDA], state=state)
    with profile:
        x @ x
    assert caught[0].filename == __file__
    assert counts(profile)["aten::mm"] == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("steps", [3, 4, 12])
@pytest.mark.parametrize(
    "plan",
    [
        {"wait": 1, "warmup": 1, "active": 2, "repeat": 2},
        {"wait": 0, "warmup": 0, "active": 3, "skip_first": 1},
    ],
)
def test_schedules_match_torchs(plan, steps, x):
    def cycles(module, schedule, **options):
        seen = []

        def ready(prof):
            seen.append(
                (
                    prof.step_num,
                    sorted(event.trace_name for event in prof.events() if event.cpu_parent is None),
                )
            )

        with module.profile(
            activities=[module.ProfilerActivity.CPU],
            schedule=schedule(**plan),
            on_trace_ready=ready,
            **options,
        ) as prof:
            for _ in range(steps):
                x @ x
                prof.step()
        return seen

    expected = cycles(torch.profiler, torch.profiler.schedule)
    always_accumulates = not torch_is_at_least("2.5")
    for schedule in (opscope.schedule, torch.profiler.schedule):
        assert cycles(opscope, schedule, acc_events=always_accumulates) == expected


@pytest.mark.parametrize(("acc_events", "products"), [(False, 2), (True, 6)])
def test_acc_events(acc_events, products, x):
    plan = opscope.schedule(wait=0, warmup=1, active=2)
    with opscope.profile(schedule=plan, acc_events=acc_events, with_stack=True, profile_memory=True) as prof:
        for _ in range(9):
            x @ x
            prof.step()
    assert counts(prof)["aten::mm"] == counts(prof)["ProfilerStep*"] == products
    assert all(
        "test_acc_events" in "".join(event.stack) for event in prof.events() if event.name == "aten::mm"
    )


def test_torchs_tensorboard_handler_and_metadata(tmp_path, x):
    handler = torch.profiler.tensorboard_trace_handler(str(tmp_path), use_gzip=True)
    prof = opscope.profile(on_trace_ready=handler)
    prof.start()
    prof.add_metadata("note", AWKWARD)
    prof.add_metadata_json("sizes", "[1, 2]")
    with pytest.raises(ValueError, match="not JSON"):
        prof.add_metadata_json("bad", "{")
    prof.stop()
    (path,) = tmp_path.iterdir()
    trace = json.loads(gzip.decompress(path.read_bytes()))
    assert (trace["note"], trace["sizes"]) == (AWKWARD, [1, 2])


def test_the_typed_tree():
    weight = torch.randn(8, 8, requires_grad=True)
    with opscope.profile(profile_memory=True, with_stack=True) as prof:
        with opscope.record_function("step"):
            torch.mm(weight, weight).sum().backward()
        with pytest.raises(RuntimeError):
            torch.empty(2**60, dtype=torch.uint8)
    by_name = {event.name: event for event in reversed(prof.events())}
    step, product, backward = by_name["step"], by_name["aten::mm"], by_name["MmBackward0"]
    assert (step.kind, product.kind, product.parent) == (EventKind.LABEL, EventKind.OP, step)
    (made,) = [child for child in product.children if child.kind is EventKind.ALLOCATION]
    assert (made.nbytes, made.parent, made.address != 0) == (256, product, True)
    assert backward.forward_op is product
    assert (backward.sequence_nr, backward.fwd_thread) == (product.sequence_nr, product.thread)
    (failed,) = prof.events("out_of_memory")
    assert (failed.nbytes, failed.cpu_memory_usage) == (2**60 * (prof.trace.profiler == "native"), 0)
    (call,) = [
        call for call in prof.events(EventKind.PYTHON_CALL) if call.name.startswith("<built-in method mm")
    ]
    assert call in call.parent.children
    assert call.parent.name.endswith("test_the_typed_tree")
    assert product.device_type == torch.autograd.DeviceType.CPU


def test_pickling(x):
    with opscope.profile(record_shapes=True) as prof:
        x @ x
    events, event, rows, whole = pickle.loads(
        pickle.dumps((prof.events(), prof.events()[1], prof.key_averages(), prof))
    )
    assert event.cpu_parent is events[0]
    assert rows.table() == whole.key_averages().table() == prof.key_averages().table()


def test_grouping_by_stack_and_folded_stacks(tmp_path, x):
    def encode():
        with opscope.record_function("pause"):
            time.sleep(0.002)
        x @ x

    def decode():
        x @ x @ x

    with opscope.profile(with_stack=True) as prof:
        encode()
        decode()
    rows = [row for row in prof.key_averages(group_by_stack_n=1) if row.key == "aten::mm"]
    assert [(row.stack[0].split()[-1], row.count) for row in rows] == [("encode", 1), ("decode", 2)]
    assert "Source Location" in prof.key_averages(group_by_stack_n=2).table()
    prof.export_stacks(tmp_path / "stacks")
    times = dict(line.split(" ") for line in (tmp_path / "stacks").read_text().splitlines())
    assert sum(int(time) for stack, time in times.items() if stack.endswith("encode")) >= 2000


def test_errors_name_the_cause(tmp_path, x):
    with opscope.profile() as prof:
        x @ x
    with pytest.raises(opscope.ProfilerError, match="with_stack=True"):
        prof.export_stacks(tmp_path / "stacks")
    with pytest.raises(AttributeError, match="cannot sort by 'speed'"):
        prof.key_averages().table(sort_by="speed")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        prof.export_chrome_trace(tmp_path / "missing" / "trace.json")


def test_awkward_text_in_every_export(tmp_path, x):
    prof = opscope.profile(record_shapes=True, with_stack=True, profile_memory=True)
    with prof, opscope.record_function(AWKWARD):
        x @ x
    for name, read in (("a.json", bytes), ("a.json", bytes), ("b.json.gz", gzip.decompress)):
        prof.export_chrome_trace(tmp_path / name)
        trace = json.loads(read((tmp_path / name).read_bytes()))
        (label,) = [event for event in trace["traceEvents"] if event["name"] == AWKWARD]
        assert label["dur"] == prof.events()[0].cpu_time_total
        assert round(label["ts"] * 1000) + trace["baseTimeNanoseconds"] == prof.events()[0].start_ns
    (product,) = [event for event in trace["traceEvents"] if event["name"] == "aten::mm"]
    assert product["args"]["Input Dims"] == [[8, 8], [8, 8]]
    assert sorted(
        event["args"]["Bytes"] for event in trace["traceEvents"] if event["name"] == "[memory]"
    ) == [-256, 256]
    prof.events().export_chrome_trace(tmp_path / "array.json")
    assert json.loads((tmp_path / "array.json").read_text())[0]["name"] == AWKWARD
    table = prof.key_averages().table()
    assert len({len(line) for line in table.splitlines()[:-1]}) == 1
    assert "\x1b" not in table


def test_pausing(profiler, x):
    if profiler == "kineto" and not hasattr(torch.profiler.profile, "toggle_collection_dynamic"):
        pytest.skip("this torch cannot pause")
    with opscope.profile() as prof:
        prof.toggle_collection_dynamic(False, [torch.profiler.ProfilerActivity.CPU])
        x @ x
        prof.toggle_collection_dynamic(True, ["cpu"])
        x + x
    assert list(counts(prof)) == ["aten::add"]
