"""Computes how much memory was live at each moment, by role and by module."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opscope.analysis.allocations.lifetimes import AFTER, BEFORE, Blocks, find_blocks
from opscope.errors import ProfilerError
from opscope.pickling import public
from opscope.trace.contents import SNAPSHOT
from opscope.trace.identity import ModuleInfo, StorageId
from opscope.trace.records import HOST_MEMORY, DeviceType, Role, device_number
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

ROLES = [role.name.lower() for role in Role]
NEEDED_OPTIONS = ("profile_memory", "record_shapes", "with_stack")


@public
class Allocation(NamedTuple):
    """One block of memory, with its address (`storage`), size in bytes, role, and innermost module if it has one.

    `start_us` and `end_us` are microseconds from the start of the profile. `start_us` is None if the block is older
    than the recording, and `end_us` is None if the block outlives it.
    """

    storage: StorageId
    nbytes: int
    role: str
    module: ModuleInfo | None
    start_us: float | None
    end_us: float | None


@public
class Timeline(NamedTuple):
    """The live memory over time, as NumPy arrays. `time_us` is in microseconds from the start of the profile."""

    time_us: Array
    bytes_by_role: dict[str, Array]
    """The bytes of each role that were live from each time until the next."""


class Moments(NamedTuple):
    """A sample of the times at which memory changed, for the chart. It includes the peak."""

    time_us: Array
    bytes_by_role: dict[str, Array]
    owners: list[
        list[tuple[ModuleInfo | None, dict[str, int]]]
    ]  # at each time the largest, with bytes by role
    changes: int  # how many changes there were in all


def _outline(times: Array, totals: Array, most: int) -> Array:
    """Choose about `most` points that keep the shape of a curve: four from each run of equally many points."""
    if len(totals) <= most:
        return np.arange(len(totals))
    durations = np.diff(times, append=times[-1])
    kept = []
    for run in np.array_split(np.arange(len(totals)), max(most // 4, 1)):
        highest = run[totals[run].argmax()]
        after_highest = min(highest + 1, len(totals) - 1)
        kept += [highest, after_highest, run[totals[run].argmin()], run[durations[run].argmax()]]
    return np.unique(kept)


def allocated_moments(trace: Trace, device: str, most: int) -> Moments:
    """Sample a profile that has no roles. Use the allocator's own total if it has one, or else sum the allocations."""
    name, _, index = device.partition(":")
    made = trace.allocations
    is_here = (made.device_type == device_number(name)) & ~made.failed
    rows = np.flatnonzero(is_here & (made.device_index == int(index)) if index else is_here)
    rows = rows[np.argsort(made.time[rows], kind="stable")]
    is_a_part = bool(trace.info.windows or trace.info.cut_ns)  # Its allocations and frees do not match.
    has_total = (device_number(name) not in HOST_MEMORY or is_a_part) and made.total_allocated[rows].any()
    totals = made.total_allocated[rows] if has_total else np.maximum(np.cumsum(made.bytes[rows]), 0)
    kept = _outline(made.time[rows], totals, most)
    time_us = (made.time[rows[kept]] - trace.info.start_ns) / 1000
    return Moments(time_us, {"allocated": totals[kept]}, [], len(rows))


def missing_options(trace: Trace) -> list[str]:
    if trace.info.profiler == SNAPSHOT:
        return []
    return [name for name in NEEDED_OPTIONS if not getattr(trace.info, name)]


def has_history(trace: Trace) -> bool:
    return not missing_options(trace) and not trace.info.from_json


def indices_of(trace: Trace, device_type: int) -> list[int]:
    if device_type in HOST_MEMORY:
        return []
    tables = (trace.allocations, trace.sightings)
    indices = np.concatenate([table.device_index[table.device_type == device_type] for table in tables])
    return [index for index in np.unique(indices).tolist() if index != NONE]


def memory_devices(trace: Trace, device_type: int | None = None) -> list[str]:
    """Name the devices of one type, by default the accelerators if they allocated. A single device gets no index."""
    if device_type is None:
        numbers = np.unique(trace.allocations.device_type).tolist()
        device_type = max((member.value for member in DeviceType if member.value in numbers), default=0)
    name = DeviceType(device_type).name.lower()
    indices = indices_of(trace, device_type)
    return [f"{name}:{index}" for index in indices] if len(indices) > 1 else [name]


class MemoryHistory:
    """The memory of one device. If `device` matches several `devices`, the one with the highest peak is used."""

    def __init__(self, trace: Trace, device: object = None) -> None:
        if missing := missing_options(trace):
            options = ", ".join(f"{name}=True" for name in missing)
            raise ProfilerError(f"memory() needs a profile recorded with {options}.")
        if trace.info.from_json:
            raise ProfilerError("A Chrome trace lacks the data for memory by role. Use a saved profile.")
        self._trace = trace
        self.devices = memory_devices(trace) if device is None else self._meant_by(str(device).lower())
        self.device = self.devices[0]
        if len(self.devices) > 1:
            self.device = max(self.devices, key=lambda name: MemoryHistory(trace, name).peak)
        name, _, index = self.device.partition(":")
        find = partial(find_blocks, trace, device_number(name), int(index) if index else None)
        self._blocks = trace.tree.shared(Blocks, self.device, find)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Open a pickle from the first release, which did not store the device's name."""
        vars(self).update(state)
        if "device" not in state:
            self.device = memory_devices(self._trace)[0]
            self.devices = [self.device]

    def _meant_by(self, device: str) -> list[str]:
        name, colon, index = device.partition(":")
        if name not in (member.name.lower() for member in DeviceType) or (colon and not index.isdecimal()):
            raise ValueError(f"device must be a name such as 'cpu', 'cuda' or 'cuda:1', not {device!r}.")
        number = device_number(name)
        if not index or number in HOST_MEMORY:
            return memory_devices(self._trace, number)
        present = indices_of(self._trace, number)
        if int(index) not in present:
            others = ", ".join(f"{name}:{other}" for other in present)
            ending = f"; it has some on {others}" if others else f" or on any other {name} device"
            raise ValueError(f"The profile has no memory on {device}{ending}.")
        return [device] if len(present) > 1 else [name]

    def _module(self, owner: int) -> ModuleInfo | None:
        info = None if owner == NONE else self._trace.owners[owner]
        return info if isinstance(info, ModuleInfo) else None

    def allocations(self) -> Iterator[Allocation]:
        """Yield an `Allocation` for each block of memory, the oldest first."""
        blocks = self._blocks
        origin = self._trace.info.start_ns
        for row in np.argsort(blocks.start, kind="stable").tolist():
            times = (blocks.start.item(row), blocks.end.item(row))
            start, end = (None if time in (BEFORE, AFTER) else (time - origin) / 1000 for time in times)
            storage = StorageId(blocks.address.item(row), generation=row)
            module = self._module(blocks.owner.item(row))
            yield Allocation(
                storage, blocks.bytes.item(row), ROLES[blocks.role.item(row)], module, start, end
            )

    @cached_property
    def _history(self) -> tuple[Array, Array]:
        """The times at which memory changed, and a matrix of the live bytes of each role after each change."""
        return self._trace.tree.shared(tuple, self.device, self._replay)

    def _replay(self) -> tuple[Array, Array]:
        blocks = self._blocks
        origin = self._trace.info.start_ns
        freed = blocks.end != AFTER
        all_times = np.concatenate([[origin], np.maximum(blocks.start, origin), blocks.end[freed]])
        times, column = np.unique(all_times, return_inverse=True)
        cell = np.concatenate([blocks.role, blocks.role[freed]]).astype(np.intp) * len(times) + column[1:]
        sizes = np.concatenate([blocks.bytes, -blocks.bytes[freed]])
        changes = np.bincount(cell, sizes, len(ROLES) * len(times)).astype(np.int64).reshape(len(ROLES), -1)
        return times, np.cumsum(changes, axis=1, out=changes)

    def timeline(self, max_points: int | None = None) -> Timeline:
        """Return the live bytes of each role over time. `max_points` thins the timeline, but always keeps the peak."""
        times, live = self._history
        if max_points is not None and len(times) > max_points:
            stretch = ((times - times[0]) / (times[-1] - times[0] + 1) * max_points).astype(np.intp)
            order = np.lexsort((live.sum(axis=0), stretch))
            highest = order[np.append(np.diff(stretch[order]) != 0, True)]
            times = times[highest]
            live = live[:, highest]
        return Timeline((times - self._trace.info.start_ns) / 1000, dict(zip(ROLES, live, strict=True)))

    def moments(self, most: int, most_owners: int) -> Moments:
        blocks = self._blocks
        times, live = self._history
        kept = _outline(times, live.sum(axis=0), most)
        # Sum the allocations and frees between each two kept times, by owner and role, and replay those sums.
        cells = (len(self._trace.owners) + 1) * len(ROLES)
        cell = (blocks.owner.astype(np.int64) + 1) * len(ROLES) + blocks.role
        moment = times[kept].searchsorted(np.append(blocks.start, blocks.end))
        is_lasting = np.tile(moment[: len(cell)] != moment[len(cell) :], 2)
        keys, key = np.unique((moment * cells + np.tile(cell, 2))[is_lasting], return_inverse=True)
        change = np.bincount(key, np.append(blocks.bytes, -blocks.bytes)[is_lasting]).astype(np.int64)
        held = np.zeros((cells // len(ROLES), len(ROLES)), np.int64)
        owners = []
        for first, after in pairwise(keys.searchsorted(np.arange(len(kept) + 1) * cells)):
            held.reshape(-1)[keys[first:after] % cells] += change[first:after]
            totals = held.sum(axis=1)
            largest: list[int] = np.argsort(-totals, kind="stable")[:most_owners].tolist()
            owners.append(
                [
                    (self._module(at - 1), dict(zip(ROLES, held[at].tolist(), strict=True)))
                    for at in largest
                    if totals[at] > 0
                ]
            )
        time_us = (times[kept] - self._trace.info.start_ns) / 1000
        return Moments(time_us, dict(zip(ROLES, live[:, kept], strict=True)), owners, len(times))

    def peak_by_role(self) -> dict[str, int]:
        """Return the maximum of each role, in bytes. The roles may reach their maxima at different times."""
        return dict(zip(ROLES, self._history[1].max(axis=1).tolist(), strict=True))

    @property
    def peak(self) -> int:
        """The largest number of bytes that were live at one time."""
        return int(self._history[1].sum(axis=0).max())

    @property
    def peak_of_run(self) -> int:
        """The same as `peak`, except with `keep_last`, where it includes the steps that were not kept."""
        earlier = self._trace.info.earlier_peaks
        return max(
            [
                self.peak,
                *(peak for device, peak in earlier if self.device in (device, device.partition(":")[0])),
            ]
        )

    def peak_by_module(self) -> dict[ModuleInfo | None, dict[str, int]]:
        """Return the bytes that were live at the peak, by innermost module (or None) and role, the largest first."""
        blocks = self._blocks
        times, live = self._history
        peak_time = times[live.sum(axis=0).argmax()]
        sizes: dict[ModuleInfo | None, dict[str, int]] = {}
        for row in np.flatnonzero((blocks.start <= peak_time) & (peak_time < blocks.end)).tolist():
            by_role = sizes.setdefault(self._module(blocks.owner.item(row)), dict.fromkeys(ROLES, 0))
            by_role[ROLES[blocks.role.item(row)]] += blocks.bytes.item(row)
        return dict(sorted(sizes.items(), key=lambda item: -sum(item[1].values())))
