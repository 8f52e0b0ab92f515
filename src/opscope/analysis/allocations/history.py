"""Memory by role and by module."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from opscope.analysis.allocations.lifetimes import AFTER, BEFORE, find_blocks
from opscope.errors import ProfilerError
from opscope.pickling import public
from opscope.trace.identity import ModuleInfo, StorageId
from opscope.trace.records import HOST_MEMORY, DeviceType, Role, device_number
from opscope.trace.tables import NONE, Array, Sightings
from opscope.trace.trace import Trace

ROLES = [role.name.lower() for role in Role]
NEEDED_OPTIONS = ("profile_memory", "record_shapes", "with_stack")


@public
class Allocation(NamedTuple):
    storage: StorageId
    nbytes: int
    role: str
    module: ModuleInfo | None
    start_us: float | None
    """None if it is older than the recording."""
    end_us: float | None
    """None if it outlives the recording."""


@public
class Timeline(NamedTuple):
    time_us: Array
    bytes_by_role: dict[str, Array]
    """What was live from each time until the next."""


class Moments(NamedTuple):
    """Some of the times at which memory changed, the peak among them."""

    time_us: Array
    bytes_by_role: dict[str, Array]
    owners: list[list[tuple[ModuleInfo | None, str, int]]]
    """At each, the largest shares by module and role."""
    changes: int


def _outline(times: Array, totals: Array, most: int) -> Array:
    """Of each run of equally many changes: the highest and its end, the lowest, and the one that lasts longest."""
    if len(totals) <= most:
        return np.arange(len(totals))
    lasts, kept = np.diff(times, append=times[-1]), []
    for run in np.array_split(np.arange(len(totals)), max(most // 4, 1)):
        highest = run[totals[run].argmax()]
        kept += [
            highest,
            min(highest + 1, len(totals) - 1),
            run[totals[run].argmin()],
            run[lasts[run].argmax()],
        ]
    return np.unique(kept)


def with_earlier_blocks(part: Trace, whole: Trace) -> Trace:
    """A stretch of a trace, which then knows the memory that was live as it began."""
    if not has_history(whole):
        return part
    start, end, seen = part.info.start_ns, part.info.end_ns, part.sightings
    for kind in np.unique(whole.allocations.device_type).tolist():
        for index in _indices_of(whole, kind) or [NONE]:
            blocks = find_blocks(whole, kind, None if index == NONE else index)
            for time in (start, end):
                rows = np.flatnonzero((blocks.start < start) & (blocks.end >= time))
                columns = {
                    name: getattr(blocks, name)[rows] for name in ("address", "bytes", "role", "owner")
                }
                same = {"time": time, "device_type": kind, "device_index": index}
                seen = seen.followed_by(
                    Sightings(columns | {name: np.full(len(rows), one) for name, one in same.items()})
                )
    return replace(part, sightings=seen)


def allocated_moments(trace: Trace, device: str, most: int) -> Moments:
    """For a profile without roles: what was allocated since its start, or all that a device's allocator holds."""
    name, _, index = device.partition(":")
    made = trace.allocations
    is_here = (made.device_type == device_number(name)) & ~made.failed
    rows = np.flatnonzero(is_here & (made.device_index == int(index)) if index else is_here)
    rows = rows[np.argsort(made.time[rows], kind="stable")]
    is_told = device_number(name) not in HOST_MEMORY and made.total_allocated[rows].any()
    totals = made.total_allocated[rows] if is_told else np.maximum(np.cumsum(made.bytes[rows]), 0)
    kept = _outline(made.time[rows], totals, most)
    return Moments(
        (made.time[rows[kept]] - trace.info.start_ns) / 1000, {"allocated": totals[kept]}, [], len(rows)
    )


def missing_options(trace: Trace) -> list[str]:
    return [name for name in NEEDED_OPTIONS if not getattr(trace.info, name)]


def has_history(trace: Trace) -> bool:
    return not missing_options(trace) and not trace.info.from_json


def _indices_of(trace: Trace, device_type: int) -> list[int]:
    tables = () if device_type in HOST_MEMORY else (trace.allocations, trace.sightings)
    found = {
        int(index)
        for table in tables
        for index in np.unique(table.device_index[table.device_type == device_type])
    }
    return sorted(found - {-1})


def memory_devices(trace: Trace, device_type: int | None = None) -> list[str]:
    """The devices of one type, by default the accelerators if they allocated anything. One alone has no index."""
    if device_type is None:
        numbers = np.unique(trace.allocations.device_type).tolist()
        device_type = max((one.value for one in DeviceType if one.value in numbers), default=0)
    name, indices = DeviceType(device_type).name.lower(), _indices_of(trace, device_type)
    return [f"{name}:{index}" for index in indices] if len(indices) > 1 else [name]


class MemoryHistory:
    """One device's memory. Of several that `device` may mean, it is the one with the highest peak."""

    def __init__(self, trace: Trace, device: object = None) -> None:
        if missing := missing_options(trace):
            raise ProfilerError(
                f"memory() needs a profile recorded with {', '.join(f'{name}=True' for name in missing)}"
            )
        if trace.info.from_json:
            raise ProfilerError(
                "memory() needs what a JSON trace does not hold: use a profile from prof.save()"
            )
        self._trace = trace
        self.devices = memory_devices(trace) if device is None else self._meant_by(str(device).lower())
        """All that `device` may mean."""
        self.device = self.devices[0]
        if len(self.devices) > 1:
            self.device = max(self.devices, key=lambda name: MemoryHistory(trace, name).peak)
        name, _, index = self.device.partition(":")
        self._blocks = find_blocks(trace, device_number(name), int(index) if index else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from before devices were kept apart does not name its own."""
        vars(self).update(state)
        if "device" not in state:
            self.device = memory_devices(self._trace)[0]
            self.devices = [self.device]

    def _meant_by(self, device: str) -> list[str]:
        name, colon, index = device.partition(":")
        if name not in (member.name.lower() for member in DeviceType) or (colon and not index.isdecimal()):
            raise ValueError(
                f"device must be a type of device such as 'cpu' or 'cuda', or 'cuda:1', not {device!r}"
            )
        number = device_number(name)
        if not index or number in HOST_MEMORY:
            return memory_devices(self._trace, number)
        present = _indices_of(self._trace, number)
        if int(index) not in present:
            others = ", ".join(f"{name}:{one}" for one in present) or f"no {name} device"
            raise ValueError(f"the profile has no memory on {device}; it has some on {others}")
        return [device] if len(present) > 1 else [name]

    def _module(self, owner: int) -> ModuleInfo | None:
        info = None if owner == NONE else self._trace.owners[owner]
        return info if isinstance(info, ModuleInfo) else None

    def allocations(self) -> Iterator[Allocation]:
        blocks, origin = self._blocks, self._trace.info.start_ns
        for at in np.argsort(blocks.start, kind="stable").tolist():
            times = (blocks.start.item(at), blocks.end.item(at))
            start, end = (None if time in (BEFORE, AFTER) else (time - origin) / 1000 for time in times)
            storage, role = StorageId(blocks.address.item(at), generation=at), ROLES[blocks.role.item(at)]
            yield Allocation(
                storage, blocks.bytes.item(at), role, self._module(blocks.owner.item(at)), start, end
            )

    @cached_property
    def _history(self) -> tuple[Array, Array]:
        """The times of change, and a row per role of the bytes live after each."""
        blocks, origin = self._blocks, self._trace.info.start_ns
        freed = blocks.end != AFTER
        times, step = np.unique(
            np.concatenate([[origin], np.maximum(blocks.start, origin), blocks.end[freed]]),
            return_inverse=True,
        )
        cell = np.concatenate([blocks.role, blocks.role[freed]]).astype(np.intp) * len(times) + step[1:]
        changes = np.bincount(
            cell, np.concatenate([blocks.bytes, -blocks.bytes[freed]]), len(ROLES) * len(times)
        )
        return times, np.cumsum(changes.astype(np.int64).reshape(len(ROLES), -1), axis=1)

    def timeline(self, max_points: int | None = None) -> Timeline:
        """With `max_points`, each stretch of time is shown by its highest point, so the peak is kept."""
        times, live = self._history
        if max_points is not None and len(times) > max_points:
            stretch = ((times - times[0]) / (times[-1] - times[0] + 1) * max_points).astype(np.intp)
            order = np.lexsort((live.sum(axis=0), stretch))
            highest = order[np.append(np.diff(stretch[order]) != 0, True)]
            times, live = times[highest], live[:, highest]
        return Timeline((times - self._trace.info.start_ns) / 1000, dict(zip(ROLES, live, strict=True)))

    def moments(self, most: int, most_owners: int) -> Moments:
        blocks, (times, live) = self._blocks, self._history
        kept = _outline(times, live.sum(axis=0), most)
        shares, share = np.unique(
            (blocks.owner.astype(np.int64) + 1) * len(ROLES) + blocks.role, return_inverse=True
        )
        at = times[kept].searchsorted(np.append(blocks.start, blocks.end))
        order = np.argsort(at, kind="stable")
        share, change = np.tile(share, 2)[order], np.append(blocks.bytes, -blocks.bytes)[order]
        held, owners = np.zeros(len(shares), np.int64), []
        for first, after in pairwise(at[order].searchsorted(np.arange(len(kept) + 1))):
            np.add.at(held, share[first:after], change[first:after])
            largest = [
                one for one in np.argsort(-held, kind="stable")[:most_owners].tolist() if held[one] > 0
            ]
            places = (divmod(shares.item(one), len(ROLES)) for one in largest)
            owners.append(
                [
                    (self._module(owner - 1), ROLES[role], held.item(one))
                    for one, (owner, role) in zip(largest, places, strict=True)
                ]
            )
        time_us = (times[kept] - self._trace.info.start_ns) / 1000
        return Moments(time_us, dict(zip(ROLES, live[:, kept], strict=True)), owners, len(times))

    def peak_by_role(self) -> dict[str, int]:
        """Each role's own maximum. They need not have come at one time."""
        return dict(zip(ROLES, self._history[1].max(axis=1).tolist(), strict=True))

    @property
    def peak(self) -> int:
        return int(self._history[1].sum(axis=0).max())

    def peak_by_module(self) -> dict[ModuleInfo | None, dict[str, int]]:
        """What was live at the overall peak, by its innermost module and its role, largest first."""
        blocks, (times, live) = self._blocks, self._history
        peak_time = times[live.sum(axis=0).argmax()]
        found: dict[ModuleInfo | None, dict[str, int]] = {}
        for at in np.flatnonzero((blocks.start <= peak_time) & (peak_time < blocks.end)).tolist():
            by_role = found.setdefault(self._module(blocks.owner.item(at)), dict.fromkeys(ROLES, 0))
            by_role[ROLES[blocks.role.item(at)]] += blocks.bytes.item(at)
        return dict(sorted(found.items(), key=lambda item: -sum(item[1].values())))
