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
    """Test the plug-in that `factory()` creates, and raise `AssertionError` if it breaks a rule.

    `workload()` must make the plug-in record an event. It is called four times, twice while recording.
    """
    plugin = factory()
    _require(isinstance(plugin.name, str) and plugin.name, "The plug-in's name must be a non-empty string.")
    _require(not isinstance(plugin.activities, str), "The plug-in's activities must be a list, not a string.")
    for _ in range(2):  # the second recording shows whether events of the first are left over
        with warnings.catch_warnings(record=True) as caught, opscope.register_activity_profiler(factory):
            warnings.simplefilter("always")
            with opscope.profile(activities=["cpu", *plugin.activities]) as prof:
                workload()
        messages = (str(warning.message) for warning in caught)
        failures = [message for message in messages if "activity profiler" in message]
        _require(not failures, "\n".join(failures))
        events = [event for event in prof.events("plugin") if event.activity_type == plugin.name]
        _require(events, "The plug-in recorded nothing during the workload.")
        earliest = prof.trace.info.start_ns - _CLOCK_SLACK_NS
        latest = prof.trace.info.end_ns + _CLOCK_SLACK_NS
        for event in events:
            complaint = f"The event {event.name!r} is outside the recording. Take times from time.time_ns()."
            _require(earliest <= event.start_ns and event.end_ns <= latest, complaint)
        with tempfile.TemporaryDirectory() as folder:
            prof.export_chrome_trace(path := Path(folder, "trace.json"))
            exported = {event["name"] for event in json.loads(path.read_bytes())["traceEvents"]}
        missing = {event.trace_name for event in events} - exported
        _require(not missing, "Some of the plug-in's events are missing from the exported trace.")
        workload()
