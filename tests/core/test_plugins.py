import gc
import json
import threading
import time

import pytest

import opscope
from opscope import standalone
from opscope.activity_profilers.kineto.recorder import KinetoProfiler
from opscope.activity_profilers.plugins.garbage_collection import GarbageCollectionProfiler
from opscope.testing import check_activity_profiler
from support import run_code, write

pytestmark = pytest.mark.usefixtures("profiler")


class Queue:
    name = "queue"
    activities = ("queue",)

    def __init__(self, fails_in=None, clock=time.time_ns):
        self.fails_in, self.clock, self.stages, self.events = fails_in, clock, [], []

    def _stage(self, name):
        self.stages.append(name)
        if name == self.fails_in:
            raise OSError("no driver")

    def configure(self, config):
        self._stage("configure")
        return self

    def start(self):
        self._stage("start")
        self.events = []

    def stop(self):
        self._stage("stop")

    def collect(self):
        yield from self.events
        self._stage("collect")

    def close(self):
        self._stage("close")

    def submit(self):
        now = self.clock()
        cause = (threading.get_native_id(), now)
        self.events.append(opscope.ActivityEvent("copy", now + 1000, now + 2000, "lane 0", args={"bytes": 4}))
        self.events.append(opscope.ActivityEvent("job", now, now + 5000, "lane 0", cause))


def test_events_join_the_trace(tmp_path, x):
    queue = Queue()
    with opscope.register_activity_profiler(lambda: queue):
        profile = opscope.profile()
        assert queue.stages == []
        with profile as prof, opscope.record_function("launch"):
            x @ x
            queue.submit()
    assert queue.stages == ["configure", "start", "stop", "collect", "close"]
    job, copy = prof.events("plugin")
    assert (job.parent.name, copy.cpu_parent, copy.args, job.self_cpu_time_total) == (
        "launch",
        job,
        {"bytes": 4},
        4,
    )
    assert "job" in prof.key_averages().table()
    assert prof.self_cpu_time_total == pytest.approx(job.parent.cpu_time_total)
    prof.export_chrome_trace(tmp_path / "trace.json")
    (exported,) = [
        event
        for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        if event["name"] == "job"
    ]
    assert (exported["pid"], exported["tid"]) == ("queue", "lane 0")
    with opscope.profile():
        pass
    assert len(queue.stages) == 5


@pytest.mark.parametrize("stage", ["configure", "start", "stop", "collect", "close"])
def test_a_failing_plugin_costs_only_its_own_events(stage, x):
    broken, sound = Queue(stage), Queue()
    broken.name = "broken"
    with (
        opscope.register_activity_profiler(lambda: broken),
        opscope.register_activity_profiler(lambda: 1 / 0),
        opscope.register_activity_profiler(lambda: sound),
        pytest.warns(opscope.ProfilerWarning) as caught,
        opscope.profile() as prof,
    ):
        x.neg()
        sound.submit()
    assert any(f"'broken' failed in {stage}()" in str(one.message) for one in caught)
    assert any("its factory" in str(one.message) for one in caught)
    assert [event.name for event in prof.events()] == ["aten::neg", "job", "copy"]
    assert broken.stages.count("close") == (stage != "configure")


def test_a_session_that_never_starts_is_released():
    queue = Queue()
    with (
        opscope.register_activity_profiler(lambda: queue),
        opscope.profile(schedule=opscope.schedule(wait=0, warmup=1, active=1)),
    ):
        pass
    assert queue.stages == ["configure", "close"]


def test_an_activity_that_nobody_offers():
    with (
        pytest.warns(opscope.ProfilerWarning, match="offers 'tpu'"),
        opscope.profile(activities=["cpu", "tpu"]),
    ):
        pass


@pytest.mark.slow
def test_entry_points(tmp_path):
    write(
        tmp_path,
        {
            "vendor-1.dist-info/METADATA": "Name: vendor\nVersion: 1",
            "vendor-1.dist-info/entry_points.txt": """
                [opscope.activity_profilers]
                vendor = vendor:Profiler
                lost = lost:x
            """,
            "vendor.py": """
                class Profiler:
                    name, activities = 'vendor', ()
                    def configure(self, config): print('asked')
            """,
        },
    )
    done = run_code(
        "import opscope, sys\np = opscope.profile()\nprint('vendor' in sys.modules)\nwith p: pass",
        PYTHONPATH=tmp_path,
    )
    assert done.stdout == "False\nasked\n"
    assert "'lost' failed in its factory" in done.stderr


def test_garbage_collection_pauses():
    with opscope.profile(activities=["gc"]) as prof, opscope.record_function("cleanup"):
        gc.collect()
    assert [event.parent.name for event in prof.events() if event.name == "gc: generation 2"] == ["cleanup"]
    check_activity_profiler(GarbageCollectionProfiler, lambda: gc.collect(0))


def test_the_conformance_test_catches_the_wrong_clock():
    queue = Queue(clock=time.monotonic_ns)
    with pytest.raises(AssertionError, match="time_ns"):
        check_activity_profiler(lambda: queue, queue.submit)


def test_the_standalone_legacy_profiler(tmp_path, x):
    lists = []
    with standalone.ProfilerGuard(lists.extend, record_shapes=True, profile_memory=True):
        x.neg()
    (records,) = lists
    assert [record.kind() for record in records] == [
        "mark",
        "push",
        "memory_alloc",
        "pop",
        "memory_alloc",
        "mark",
    ]
    assert (records[1].name(), records[1].shapes(), records[2].cpu_memory_usage()) == (
        "aten::neg",
        [[8, 8]],
        256,
    )
    with standalone.RecordProfile(tmp_path / "trace.json"):
        x.neg()
    assert [event["name"] for event in json.loads((tmp_path / "trace.json").read_text())] == ["aten::neg"]
    with pytest.raises(opscope.ProfilerError, match="not enabled"):
        standalone.disable()


def test_a_registered_recorder_comes_before_the_built_in_ones(monkeypatch, x):
    class Borrowed(KinetoProfiler):
        name = "borrowed"

        def configure(self, config):
            return super().configure(config) if config.record_shapes else None

    def recorder_of(**options):
        with opscope.profile(**options) as prof:
            x.tanh()
        assert "aten::tanh" in [row.key for row in prof.key_averages()]
        return prof.trace.profiler

    monkeypatch.delenv("OPSCOPE_PROFILER", raising=False)
    with opscope.register_recorder(Borrowed):
        assert (recorder_of(record_shapes=True), recorder_of()) == ("borrowed", "native")
        monkeypatch.setenv("OPSCOPE_PROFILER", "borrowed")
        with pytest.raises(opscope.ProfilerError, match="borrowed recorder does not support these options"):
            recorder_of()
    with pytest.raises(ValueError, match="native or kineto, not 'borrowed'"):
        recorder_of()
