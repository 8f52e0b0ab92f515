"""A conformance test for authors of activity profilers."""

import json
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import opscope
from opscope.activity_profilers.interface import Factory

_CLOCK_SLACK_NS = 50_000_000


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def check_activity_profiler(factory: Factory, workload: Callable[[], object]) -> None:
    """Raise AssertionError unless the plug-in behaves. `workload` must make it record something."""
    profiler = factory()
    _require(isinstance(profiler.name, str) and profiler.name, "its name must be a string that is not empty")
    _require(not isinstance(profiler.activities, str), "its activities must be a collection, not one string")
    for _ in range(2):  # the second recording shows whether events of the first are left over
        with warnings.catch_warnings(record=True) as caught, opscope.register_activity_profiler(factory):
            warnings.simplefilter("always")
            with opscope.profile(activities=["cpu", *profiler.activities]) as prof:
                workload()
        failures = [str(one.message) for one in caught if "activity profiler" in str(one.message)]
        _require(not failures, "; ".join(failures))
        events = [event for event in prof.events("plugin") if event.activity_type == profiler.name]
        _require(events, "it recorded nothing during the workload")
        info = prof.trace.info
        for event in events:
            in_time = (
                info.start_ns - _CLOCK_SLACK_NS <= event.start_ns
                and event.end_ns <= info.end_ns + _CLOCK_SLACK_NS
            )
            _require(in_time, f"{event.name} lies outside the recording: times must be time.time_ns() values")
        with tempfile.TemporaryDirectory() as folder:
            prof.export_chrome_trace(path := Path(folder, "trace.json"))
            exported = {event["name"] for event in json.loads(path.read_bytes())["traceEvents"]}
        _require(
            exported.issuperset(event.trace_name for event in events),
            "its events are missing from the export",
        )
        workload()
