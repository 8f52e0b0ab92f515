"""The data of the page's charts. Each chart must fit in a number of bytes, and says what it leaves out."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from opscope.analysis.account.account import PHASES
from opscope.analysis.account.steps import Steps
from opscope.analysis.allocations.history import (
    MemoryHistory,
    Moments,
    allocated_moments,
    has_history,
    memory_devices,
)
from opscope.analysis.attribution.call_paths import module_names, with_class
from opscope.analysis.charts.flame import Flame
from opscope.analysis.charts.timeline import Scene, Timeline, one_of_each_kind, typical_and_slowest
from opscope.formats.html.tables import as_bytes, page_text
from opscope.trace.numbering import Numbering
from opscope.utils.threads import results_of

Data = dict[str, Any]
EVENTS_WORTH_THREADS = 1_000_000
_MOST_BARS = 300
_BYTES_OF_A_BAR = 220
_MOST_OWNERS = 10
_MOST_MOMENTS = 3000
_MARGIN = 0.85


def _fitted(make: Callable[[int], Data], bytes_each: int, most_bytes: float) -> Data:
    """Call `make` with fewer and fewer items until its data fits. Names vary, so `bytes_each` is a guess."""
    count = max(1, int(most_bytes / bytes_each))
    while (size := len(as_bytes(data := make(count)))) > most_bytes and count > 1:
        count = max(int(count * _MARGIN * most_bytes / size), 1)
    return data


class Charts:
    def __init__(
        self, steps: Steps, flames: dict[str, Flame], steps_of_findings: Collection[int | None]
    ) -> None:
        self._steps = steps
        self._trace = steps.timetable.trace
        self._flames = flames
        self._key_steps = one_of_each_kind(steps) | {
            position for position in steps_of_findings if position is not None and position < len(steps)
        }

    def within(self, most_bytes: float) -> Data:
        """The timeline gets the bytes that the other charts leave."""
        trace = self._trace
        has_memory = len(trace.allocations) or (has_history(trace) and len(trace.sightings))
        devices = memory_devices(trace) if has_memory else []
        flames = self._flames
        shown = self._shown_steps(int(0.05 * most_bytes / _BYTES_OF_A_BAR))
        scenes = self._scenes(shown)

        def other_charts() -> Data:
            flame_bytes = 0.15 * most_bytes / len(flames)
            return {
                "steps": self._bars(shown),
                "flames": [
                    _fitted(partial(self._flame, *titled), 70, flame_bytes) for titled in flames.items()
                ],
                "memory": [
                    _fitted(self._memory_chart(name), 300, 0.2 * most_bytes / len(devices))
                    for name in devices
                ],
            }

        tasks: list[Callable[[], Any]] = [other_charts, partial(Timeline, self._steps, list(scenes.values()))]
        data, timeline = results_of(tasks, in_threads=len(self._trace) > EVENTS_WORTH_THREADS)
        bytes_left = most_bytes - len(as_bytes(data))
        return {**data, "timeline": _fitted(partial(self._timeline, timeline, scenes), 44, bytes_left)}

    def _us(self, time_ns: int) -> float:
        return int(time_ns - self._trace.info.start_ns) / 1000

    def _shown_steps(self, most: int) -> list[int]:
        """If there are too many steps, keep the slowest of each group of neighbours."""
        steps = self._steps
        runs = np.array_split(np.arange(len(steps)), max(min(len(steps), most, _MOST_BARS), 1))
        return sorted(self._key_steps.union(int(run[steps.wall[run].argmax()]) for run in runs))

    def _bars(self, shown: list[int]) -> Data:
        steps = self._steps
        typical, slowest = typical_and_slowest(steps)
        phases = np.stack([steps.each(steps.account.phases[phase]) for phase in PHASES], axis=1) / 1000
        bars = [
            {
                "at": position,
                "step": steps.numbers.item(position),
                "kind": steps.kinds[position],
                "stage": steps.stages[position],
                "wall": steps.wall.item(position) / 1000,
                "parts": phases[position].tolist(),
            }
            for position in shown
        ]
        return {"phases": PHASES, "bars": bars, "count": len(steps), "typical": typical, "slowest": slowest}

    def _scenes(self, shown: list[int]) -> dict[int | str, Scene]:
        """A step's scene lasts until the next step, so that no moment of the run is in none."""
        steps = self._steps
        info = self._trace.info
        edges = np.maximum.accumulate(np.append(steps.start, steps.end[-1])).tolist()
        scenes: dict[int | str, Scene] = {}
        if info.start_ns < edges[0]:
            scenes["before"] = Scene(info.start_ns, edges[0], is_key=True)
        scenes |= {at: Scene(edges[at], edges[at + 1], at in self._key_steps) for at in shown}
        if edges[-1] < info.end_ns:
            scenes["after"] = Scene(edges[-1], info.end_ns + 1, is_key=True)
        return scenes

    def _timeline(self, timeline: Timeline, scenes: dict[int | str, Scene], most: int) -> Data:
        layout = timeline.layout(most)
        described = []
        for (at, scene), left_out in zip(scenes.items(), layout.left_out, strict=True):
            end = scene.end if isinstance(at, str) else self._steps.on_device[1].item(at)
            times = {
                "from": self._us(scene.start),
                "to": self._us(end),
                "until": self._us(max(end, scene.end)),
            }
            described.append({"at": at, **times, "leftOut": left_out})
        texts = Numbering[str]()
        details = [[texts[text] for text in own] for own in layout.details]
        return {
            "scenes": described,
            "lanes": [{"kind": lane.kind, "title": page_text(lane.title)} for lane in layout.lanes],
            "names": list(map(page_text, layout.names)),
            "texts": list(map(page_text, texts)),
            "details": details,
            "slices": layout.slices,
        }

    @staticmethod
    def _flame(title: str, flame: Flame, most: int) -> Data:
        names = Numbering[str]()
        nodes = [(parent, names[name], *figures) for parent, name, *figures in flame.largest(most)]
        return {
            "title": title,
            "nodes": nodes,
            "names": list(map(page_text, names)),
            "totals": flame.totals_us(),
            "leftOut": len(flame) - len(nodes),
        }

    def _memory_chart(self, device: str) -> Callable[[int], Data]:
        if not has_history(self._trace):
            return partial(self._memory, device, partial(allocated_moments, self._trace, device))
        history = MemoryHistory(self._trace, device)
        return partial(self._memory, device, partial(history.moments, most_owners=_MOST_OWNERS))

    def _memory(self, device: str, moments_of: Callable[[int], Moments], most: int) -> Data:
        moments = moments_of(min(most, _MOST_MOMENTS))
        roles = {role: sizes.tolist() for role, sizes in moments.bytes_by_role.items() if sizes.any()}
        names = module_names(self._trace)
        modules = Numbering[str]()
        owners = [
            [
                (modules[with_class(names[module], module)], *(sizes[role] for role in roles))
                for module, sizes in largest
            ]
            for largest in moments.owners
        ]
        return {
            "device": device,
            "times": moments.time_us.tolist(),
            "roles": roles,
            "owners": owners,
            "modules": list(map(page_text, modules)),
            "changes": moments.changes,
        }
