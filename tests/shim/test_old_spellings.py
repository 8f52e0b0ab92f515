"""What warns or raises on today's torch."""

import contextlib
import importlib
import inspect
import json
import sqlite3
import time
import warnings

import pytest
import torch

import compat
from support import samples, torch_is_at_least


def test_use_cuda(old):
    with old.profiler.profile(use_cuda=True, with_modules=False) as prof:
        pass
    assert prof.use_cuda is torch.cuda.is_available()
    with old.profiler.profile(False, use_cuda=False) as nothing:
        assert nothing is None
    assert "use_cuda" in inspect.signature(old.profiler.profile.__init__).parameters
    assert inspect.signature(old.profiler.profile).parameters["use_cuda"].default is False


def test_signatures_for_code_that_filters_its_keywords(installed):
    def names(function):
        return list(inspect.signature(function).parameters)

    autograd = torch.autograd.profiler
    for cls in (autograd.profile, torch.autograd.profiler_legacy.profile, torch.profiler.profile):
        assert {"use_cuda", "with_stack"} <= {*names(cls)} & {*names(cls.__init__)}
    assert names(autograd.emit_nvtx.__init__) == ["self", "enabled", "record_shapes"]
    assert names(autograd.EventList.table)[4] == names(autograd.profile.table)[4] == "header"


def test_function_events_can_be_replaced(old, x):
    with old.profiler.profile() as prof:
        x @ x
    prof.function_events = old.profiler.EventList(prof.function_events[:1], use_cuda=False)
    prof.function_events._tree_built = True
    assert [row.key for row in prof.key_averages()] == ["aten::matmul"]


def test_positional_header(old, x):
    with old.profiler.profile() as prof:
        x @ x
    for table in (prof.table, prof.key_averages().table):
        assert table("cpu_time_total", 10, 75, "title").splitlines()[1] == "title"


def test_results_of_the_new_profiler(installed, x):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        warnings.simplefilter("ignore", compat.ProfilerDeprecationWarning)
        with torch.profiler.profile(use_cuda=False, with_modules=False) as prof:
            x @ x
        assert prof.activities == {torch.profiler.ProfilerActivity.CPU}
        for result in (prof.events()[0], prof.key_averages()[0]):
            assert type(result).__module__ == "torch.autograd.profiler_util"
            for name in (
                "cuda_time",
                "cuda_time_total",
                "self_cuda_time_total",
                "cuda_memory_usage",
                "self_cuda_memory_usage",
            ):
                assert getattr(result, name) == 0
            assert (
                result.cuda_time_str
                == result.cuda_time_total_str
                == result.self_cuda_time_total_str
                == "0.000us"
            )
        assert prof.events()._use_cuda is prof.profiler.use_cuda is False
        assert vars(prof.key_averages()[0])["cuda_time_total"] == 0
        assert "title" in prof.key_averages().table(None, 10, 75, "title")


@pytest.mark.filterwarnings("ignore::compat.ProfilerDeprecationWarning")
def test_bindings_and_microseconds(installed):
    from torch._C._autograd import (
        ActiveProfilerType,
        ProfilerActivity,
        ProfilerConfig,
        ProfilerState,
        _ExperimentalConfig,
    )

    exec("from torch._C._autograd import *\nProfilerActivity, DeviceType", {})
    assert ActiveProfilerType is torch._C._profiler.ActiveProfilerType
    default = _ExperimentalConfig().__getstate__()
    assert _ExperimentalConfig([], False).__getstate__() == default
    assert (
        _ExperimentalConfig(profiler_metrics=[], profiler_measure_per_kernel=False).__getstate__() == default
    )
    config = ProfilerConfig(ProfilerState.KINETO, True, False, False, False)
    torch.autograd._prepare_profiler(config, {ProfilerActivity.CPU})
    torch.autograd._enable_profiler(config, {ProfilerActivity.CPU})
    with torch.autograd.profiler.record_function("wait") as label:
        assert label.handle is label.record
        time.sleep(0.01)
    result = torch.autograd._disable_profiler()
    (event,) = result.events()
    assert isinstance(result, torch.autograd.ProfilerResult)
    assert isinstance(event, torch.autograd.KinetoEvent)
    assert 10_000 <= event.duration_us() == event.duration_ns() // 1000
    assert result.trace_start_us() <= event.start_us() == pytest.approx(time.time() * 1e6, abs=1e7)
    assert [event.name for event in torch.autograd.profiler.parse_kineto_results(result)] == ["wait"]
    with pytest.raises(NotImplementedError, match="Use events"):
        result.legacy_events()
    assert int(torch.autograd.DeviceType.ORT) == int(torch.autograd.DeviceType.MSNPU) == 8


def test_kineto_results_of_the_old_profile(old, x):
    with old.profiler.profile(record_shapes=True) as prof:
        torch.mm(x, x)
    event = prof.kineto_results.events()[0]
    assert (event.name(), event.shapes(), event.dtypes()) == (
        "aten::mm",
        [[8, 8], [8, 8]],
        ["float", "float"],
    )
    assert event.start_us() - prof.kineto_results.trace_start_us() == prof.function_events[0].time_range.start


def test_helpers_of_1_8(old):
    module = old.profiler
    assert (module.format_time(1500), module.format_memory(2048)) == ("1.500ms", "2.00 Kb")
    assert module.format_time_share(1, 4) == "25.00%"
    assert module.rewrite_name("ProfilerStep#3", with_wildcard=True) == "ProfilerStep*"
    assert module.filter_name("aten::is_leaf")
    assert not module.filter_stack_entry("torch/autograd/__init__.py(1): backward")
    assert module.Kernel("k", 0, module.Interval(2, 5)).duration == 3
    assert "op" in module.build_table([module.FunctionEvent(1, "op", 0, 0, 5)])
    assert module.FunctionEventAvg().cuda_time == 0
    assert module.kineto_step() is None


def test_star_import(old):
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        exec(f"from {old.__name__}.profiler import *", names)
    assert {"profile", "DeviceType", "ProfilerActivity", "kineto_available", "format_time"} <= names.keys()
    assert {"profile", "format_time"} <= set(dir(old.profiler))


def test_what_the_old_modules_had_imported(old):
    expected = {
        "profiler": "Any ContextDecorator Dict Future List Optional Tuple attrgetter defaultdict itertools math warn",
        "profiler_util": "Dict List Optional Tuple attrgetter bisect defaultdict itertools math namedtuple",
        "profiler_legacy": "itertools warn",
    }
    for module, names in expected.items():
        exec(f"from {old.__name__}.{module} import {', '.join(names.split())}", {})
    assert old.profiler.ContextDecorator is contextlib.ContextDecorator
    names = {"Future": "mine"}
    exec(f"from {old.__name__}.profiler import *", names)
    assert (names["ContextDecorator"], names["Future"]) == (contextlib.ContextDecorator, "mine")
    assert not hasattr(old.profiler, "Callable")


def test_star_imports_of_the_other_modules(old):
    for module, name in (("profiler_util", "DeviceType"), ("profiler_legacy", "EventList")):
        exec(f"from {old.__name__}.{module} import *\n{name}, torch", {})


def test_a_star_import_spares_the_importers_own_names_that_only_1_8_had(old):
    names = {"format_time": "mine"}
    exec(f"from {old.__name__}.profiler import *", names)
    assert names["format_time"] == "mine"


def test_private_helpers_of_1_12(old, x):
    util = old.profiler_util
    with old.profiler.profile(profile_memory=True) as prof:
        time.sleep(0.001)
        torch.mm(x, x)
    assert util._format_memory(2048) == "2.00 Kb"
    assert "256 b" in util._build_table(prof.function_events, profile_memory=True)
    product, *others = prof.kineto_results.events()
    records = util.MemRecordsAcc([[event, False] for event in others if event.name() == "[memory]"])
    for interval in (
        (product.start_us(), product.start_us() + product.duration_us()),
        (product.start_ns(), product.end_ns()),
    ):
        assert next(records.in_interval(*interval))[0].nbytes() == 256


def test_nvprof_files(tmp_path):
    from compat.autograd import profiler

    database = sqlite3.connect(tmp_path / "run.nvprof")
    database.executescript("""
        CREATE TABLE StringTable (_id_, value);
        CREATE TABLE CUPTI_ACTIVITY_KIND_MARKER (id, name, timestamp);
        CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (_id_, cbid, start, end, correlationId);
        CREATE TABLE CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL (start, end, name, correlationId);
        INSERT INTO StringTable VALUES (1, 'aten::mm'), (2, 'gemm');
        INSERT INTO CUPTI_ACTIVITY_KIND_MARKER VALUES (9, 1, 100), (9, 0, 200);
        INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (1, 211, 110, 120, 5), (2, 211, 210, 220, 6);
        INSERT INTO CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL VALUES (300, 340, 2, 5), (340, 400, 2, 6);
    """)
    database.close()
    with pytest.warns(compat.ProfilerDeprecationWarning, match="load_nvprof"):
        (event,) = profiler.load_nvprof(tmp_path / "run.nvprof")
    assert (event.name, event.cpu_time_total, event.device_time_total) == ("aten::mm", 100, 40)


@pytest.mark.parametrize(
    ("module", "gone_in"), [("torch.utils.bottleneck", "2.13"), ("torch.profiler._pattern_matcher", "2.14")]
)
def test_removed_modules_say_what_to_use(module, gone_in, installed):
    if not torch_is_at_least(gone_in):
        pytest.skip("this torch may still have it")
    with pytest.raises(ModuleNotFoundError, match="cannot be restored"):
        importlib.import_module(module)


@pytest.mark.filterwarnings("ignore")
def test_the_memory_timeline_is_left_to_torch(installed):
    assert torch.profiler.profile.export_memory_timeline.__module__ == "torch.profiler.profiler"


def _live_objects(package):
    objects = {
        "emit_nvtx": package.profiler.emit_nvtx(),
        "record_function": package.profiler.record_function("x"),
    }
    with package.profiler_legacy.profile() as legacy:
        pass
    with package.profiler.profile() as prof:
        torch.ones(1)
    event = prof.function_events[0]
    objects |= {"EventList": prof.function_events, "FunctionEvent": event, "Interval": event.time_range}
    return objects | {
        "FunctionEventAvg": prof.key_averages()[0],
        "profiler.profile": prof,
        "profiler_legacy.profile": legacy,
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["1.8.1", "1.12.1", "2.3.1"])
@pytest.mark.parametrize("recorded", samples("api-history/surface.json"))
def test_every_recorded_name_and_member(recorded, version, old):
    surface, missing = json.loads(recorded.read_text())[version], []
    is_drop_in, live = old.__name__ == "compat.autograd", _live_objects(old)
    for module_name, names in surface["modules"].items():
        if is_drop_in and not module_name.startswith("torch.autograd."):
            continue
        for name, description in (names or {}).items():
            found = getattr(
                importlib.import_module(module_name.replace("torch.autograd", old.__name__)), name, None
            )
            if found is None:
                missing.append(f"{module_name}.{name}")
            elif description.startswith("class "):
                home = description.split()[1]
                cls = surface["classes"][home]
                instance = torch.profiler.profile() if home == "torch.profiler.profiler.profile" else None
                instance = live.get(name, live.get(home.removeprefix("torch.autograd."), instance))
                members = [*cls.get("members", ()), *cls.get("enum", ()), *cls.get("instance", ())]
                missing += [
                    f"{name}.{one}"
                    for one in members
                    if not hasattr(found, one) and not hasattr(instance, one)
                ]
    # Members that came after 1.12.1 and left again are not restored.
    missing = [name for name in missing if "privateuse1_" not in name and name != "profile.use_mtia"]
    # These need torch's own classes patched. docs/shim.md lists them.
    only_when_installed = {
        "record_function.handle",
        "DeviceType.ORT",
        "DeviceType.MSNPU",
        "_ProfilerResult.trace_start_us",
    }
    assert set(missing) <= (only_when_installed if is_drop_in else set())
