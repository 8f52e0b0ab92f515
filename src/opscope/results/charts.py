"""The data of the page's charts. Each chart must fit in a number of bytes, and says what it leaves out."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from opscope.analysis.account.account import PHASES
from opscope.analysis.account.steps import Steps
from opscope.analysis.allocations.history import MemoryHistory, allocated_moments, has_history, memory_devices
from opscope.analysis.attribution.call_paths import module_names
from opscope.analysis.charts.flame import Flame, device_flame, host_flame
from opscope.analysis.charts.timeline import Timeline, typical_and_slowest
from opscope.formats.html.tables import as_bytes, page_text
from opscope.trace.numbering import Numbering

Data = dict[str, Any]
_MOST_BARS = 300
_MOST_OWNERS = 10
_MOST_MOMENTS = 3000


def _fitted(make: Callable[[int], Data], bytes_each: int, most_bytes: float) -> Data:
    """Call `make` with fewer and fewer items until its data fits. Names vary, so `bytes_each` is a guess."""
    count = max(1, int(most_bytes / bytes_each))
    while len(as_bytes(data := make(count))) > most_bytes and count > 1:
        count //= 2
    return data


class Charts:
    def __init__(self, steps: Steps) -> None:
        self._steps, self._timetable, self._trace = steps, steps.timetable, steps.timetable.trace

    def within(self, most_bytes: float) -> Data:
        devices = memory_devices(self._trace) if len(self._trace.allocations) else []
        return {
            "steps": _fitted(self._bars, 120, 0.05 * most_bytes),
            "timeline": _fitted(self._timeline, 36, 0.5 * most_bytes),
            "flames": [
                _fitted(partial(self._flame, title), 60, 0.2 * most_bytes / len(self._flames))
                for title in self._flames
            ],
            "memory": [
                _fitted(partial(self._memory, name), 200, 0.25 * most_bytes / len(devices))
                for name in devices
            ],
        }

    def _bars(self, most: int) -> Data:
        """Return the bars of the steps. If there are too many, keep the slowest of each group of neighbours."""
        steps, rows = self._steps, self._steps.rows()
        typical, slowest = typical_and_slowest(steps)
        runs = np.array_split(np.arange(len(steps)), min(len(steps), most, _MOST_BARS))
        bars = []
        for index in sorted({typical, slowest, *(int(run[steps.wall[run].argmax()]) for run in runs)}):
            step = rows[index]
            device_end = (steps.on_device[1].item(index) - self._trace.info.start_ns) / 1000
            bars.append(
                {
                    "at": index,
                    "step": step.step,
                    "kind": step.kind,
                    "from": step.start_us,
                    "to": device_end,
                    "wall": step.wall_us,
                    "parts": [getattr(step, f"{phase}_us") for phase in PHASES],
                }
            )
        return {"phases": PHASES, "bars": bars, "count": len(steps), "typical": typical, "slowest": slowest}

    @cached_property
    def _all_events(self) -> Timeline:
        return Timeline(self._steps)

    def _timeline(self, most: int) -> Data:
        layout = self._all_events.layout(most)
        return {
            "lanes": [{"kind": lane.kind, "title": page_text(lane.title)} for lane in layout.lanes],
            "names": [page_text(name) for name in layout.names],
            "slices": layout.slices,
            "steps": layout.steps,
            "leftOut": layout.left_out,
        }

    @cached_property
    def _flames(self) -> dict[str, Flame]:
        flames = {}
        if len(self._trace.calls):
            flames["Python and ops"] = host_flame(self._timetable, with_python=True)
        flames["Labels and ops"] = host_flame(self._timetable, with_python=False)
        if len(self._timetable.device_work):
            flames["Kernels"] = device_flame(self._timetable)
        return flames

    def _flame(self, title: str, most: int) -> Data:
        flame, names = self._flames[title], Numbering[str]()
        nodes = [(parent, names[name], time, calls) for parent, name, time, calls in flame.largest(most)]
        return {
            "title": title,
            "nodes": nodes,
            "names": [page_text(name) for name in names],
            "total": int(flame.time_ns[flame.parent < 0].sum()) / 1000,
            "leftOut": len(flame) - len(nodes),
        }

    def _memory(self, device: str, most: int) -> Data:
        trace, most = self._trace, min(most, _MOST_MOMENTS)
        if has_history(trace):
            moments = MemoryHistory(trace, device).moments(most, _MOST_OWNERS)
        else:
            moments = allocated_moments(trace, device, most)
        roles = {role: sizes.tolist() for role, sizes in moments.bytes_by_role.items() if sizes.any()}
        names, modules, role_numbers = module_names(trace), Numbering[str](), list(roles)
        owners = [
            [(modules[names[module]], role_numbers.index(role), size) for module, role, size in largest]
            for largest in moments.owners
        ]
        return {
            "device": device,
            "times": moments.time_us.tolist(),
            "roles": roles,
            "owners": owners,
            "modules": [page_text(name) for name in modules],
            "changes": moments.changes,
        }
