"""Runs one small model under opscope and under torch.profiler, and says where the two differ."""

import platform
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from opscope import torch_internals
from opscope.config import ProfilerActivity
from opscope.recording.profiler import profile
from opscope.recording.session import present_devices

_STEPS = 3
_TRIES = 3
_TIME_TOLERANCE = 0.25
"""The two profilers cannot watch the same run, and a kernel never takes the same time twice."""
_LEAST_SHARE = 0.05
"""Of the device's time. Smaller rows are a few microseconds, and vary by more."""
_MOST_SHOWN = 5


@dataclass(frozen=True)
class Outcome:
    hardware: str
    recorder: str
    ops: int
    kernels: int
    device_us: tuple[float, float]
    """Ours, and torch's."""
    differences: list[str]


@dataclass(frozen=True)
class _Reading:
    counts: dict[str, Counter[Any]]
    """Under each title, what must be equal."""
    device_us: dict[str, float]
    """Of each op, label and kernel."""
    total_us: float
    kernels: int


def devices() -> list[tuple[ProfilerActivity, str]]:
    found = [(ProfilerActivity.CPU, "cpu")]
    for activity in present_devices():
        count = torch_internals.device_module(activity).device_count()
        found += [(activity, f"{torch_internals.device_name(activity)}:{index}") for index in range(count)]
    return found


def _training_step(device: str) -> Callable[[], None]:
    nn = torch.nn
    layers = [nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(2), nn.TransformerEncoderLayer(196, 4, 256, 0)]
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    batch = torch.randn(32, 3, 16, 16)

    def step() -> None:
        optimizer.zero_grad()
        with torch.profiler.record_function("forward"):
            loss = model(batch.to(device)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def _read(prof: Any, overhead: set[str]) -> _Reading:
    """The tracer's own overhead is left out, as it differs from run to run."""
    events = [event for event in prof.events() if event.name not in overhead]
    on_cpu = [event for event in events if event.device_type.name == "CPU"]
    on_device = (event for event in events if event.device_type.name != "CPU")
    kernels = [event for event in on_device if not getattr(event, "is_user_annotation", False)]

    def parent_name(event: Any) -> Any:
        parent = event.cpu_parent
        return parent_name(parent) if parent and parent.name in overhead else parent and parent.name

    counts: dict[str, Counter[Any]] = {
        "calls of": Counter((event.name, event.device_type.name) for event in events),
        "parent and child": Counter((parent_name(event), event.name) for event in on_cpu),
        "op and kernel": Counter((event.name, kernel.name) for event in on_cpu for kernel in event.kernels),
    }
    device_us: dict[str, float] = {}
    for event in on_cpu + kernels:
        device_us[event.name] = device_us.get(event.name, 0) + event.device_time_total
    return _Reading(counts, device_us, sum(event.device_time_total for event in kernels), len(kernels))


def _differences(ours: _Reading, theirs: _Reading) -> Iterator[str]:
    for title, counted in ours.counts.items():
        expected = theirs.counts[title]
        unequal = [key for key in counted | expected if counted[key] != expected[key]]
        for key in unequal[:_MOST_SHOWN]:
            yield f"{title} {key}: {counted[key]} here, {expected[key]} in torch.profiler"
        if len(unequal) > _MOST_SHOWN:
            yield f"and {len(unequal) - _MOST_SHOWN} more like those"
    times = {name: (ours.device_us.get(name, 0), time) for name, time in theirs.device_us.items()}
    for name, (mine, expected_us) in (times | {"all kernels": (ours.total_us, theirs.total_us)}).items():
        larger = max(mine, expected_us)
        if larger >= _LEAST_SHARE * theirs.total_us and abs(mine - expected_us) > _TIME_TOLERANCE * larger:
            yield f"device time of {name}: {mine:.1f} us here, {expected_us:.1f} us in torch.profiler"


def _record(make: Callable[..., Any], activity: ProfilerActivity, step: Callable[[], None]) -> Any:
    activities = [
        getattr(torch.profiler.ProfilerActivity, one.name) for one in {ProfilerActivity.CPU, activity}
    ]
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=_STEPS, repeat=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*clears events at the end of each cycle")
        with make(activities=activities, schedule=schedule) as prof:
            for _ in range(1 + _STEPS):
                step()
                prof.step()
    return prof


def _compare_once(activity: ProfilerActivity, device: str, step: Callable[[], None]) -> Outcome:
    theirs, ours = (_record(make, activity, step) for make in (torch.profiler.profile, profile))
    overhead = torch_internals.overhead_names(theirs) | {event.name for event in ours.events("other")}
    overhead.add(
        "cudaDeviceSynchronize"
    )  # our stop waits for every device that was used, and torch's for one
    mine, expected = _read(ours, overhead), _read(theirs, overhead)
    differences = [*ours.trace.info.gaps, *_differences(mine, expected)]
    if activity is not ProfilerActivity.CPU and not mine.kernels:
        differences.append(
            "no kernel was recorded: another tool may hold the device's tracer, or it may lack rights"
        )
    return Outcome(
        hardware=_hardware(activity, device),
        recorder=ours.trace.profiler,
        ops=len(ours.events("op")),
        kernels=mine.kernels,
        device_us=(mine.total_us, expected.total_us),
        differences=differences,
    )


def _hardware(activity: ProfilerActivity, device: str) -> str:
    if activity is ProfilerActivity.CPU:
        return platform.machine()
    return str(getattr(torch_internals.device_module(activity), "get_device_name", str)(device))


def compare(activity: ProfilerActivity, device: str) -> Outcome:
    """A difference counts if every try has one: clocks change speed, and libraries tune themselves."""
    is_cpu = activity is ProfilerActivity.CPU
    with nullcontext() if is_cpu else torch_internals.device_module(activity).device(device):
        step = _training_step(device)
        for _ in range(_STEPS):
            step()
        for _ in range(_TRIES):
            outcome = _compare_once(activity, device, step)
            if not outcome.differences:
                break
    return outcome
