"""Lays out events in the lanes of the timeline. If there are too many, each scene keeps only its longest."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import INCOMPLETE, Steps
from opscope.analysis.account.vocabulary import DEVICE_WORK, Meaning
from opscope.analysis.charts.event_details import Details, details_of
from opscope.trace.numbering import Numbering
from opscope.trace.selection import caused_at
from opscope.trace.tables import NONE, Array

_LANE_ORDER = ("thread", "stream", "python", "beside", "interpreter")
_WEIGHT_OF_A_KEY_SCENE = 40
_SHARE_FOR_MERGED = 1 / 8


class Scene(NamedTuple):
    """A period that the timeline can show: a step, or the time before or after all steps."""

    start: int
    end: int
    is_key: bool
    """Whether it should be complete before the others are."""


class Slice(NamedTuple):
    lane: int
    depth: int
    start_us: float
    length_us: float
    name: int
    cause: int
    """The index of the slice whose op launched this kernel, or -1."""
    details: int


class Lane(NamedTuple):
    kind: str
    """One of "python", "thread", "beside", "stream", "interpreter" and "merged"."""
    title: str


class Layout(NamedTuple):
    lanes: list[Lane]
    names: list[str]
    details: list[Details]
    slices: list[Slice]
    left_out: list[int]
    """How many of the shortest events each scene lacks."""


def typical_and_slowest(steps: Steps) -> tuple[int, int]:
    """The slowest is a counted step, if any of those stands out."""
    by_time = steps.counted[np.argsort(steps.wall[steps.counted], kind="stable")]
    is_later = (steps.kinds != INCOMPLETE) & (np.arange(len(steps)) >= steps.counted[0])
    return int(by_time[len(by_time) // 2]), int(np.where(is_later, steps.wall, -1).argmax())


def one_of_each_kind(steps: Steps) -> set[int]:
    """Return the typical step, and the longest of each kind and stage."""
    longest: dict[tuple[str, str], int] = {}
    for position in np.argsort(-steps.wall, kind="stable").tolist():
        longest.setdefault((steps.kinds[position], steps.stages[position]), position)
    return {*longest.values(), *typical_and_slowest(steps)}


def _shares(counts: Array, weights: Array, most: int) -> Array:
    """Split `most` by the weights. What a scene does not need goes to the others."""
    shares = np.zeros(len(counts), np.int64)
    weight_left = weights.sum()
    for scene in np.argsort(counts / weights, kind="stable").tolist():
        shares[scene] = min(counts[scene], max(most * weights[scene] // weight_left, 1))
        most -= shares[scene]
        weight_left -= weights[scene]
    return shares


class Timeline:
    """Numbers the events of a profile: first the spans, then the Python calls, then the GC pauses."""

    def __init__(self, steps: Steps, scenes: Sequence[Scene]) -> None:
        """The scenes must be in order, and must not overlap."""
        self._steps = steps
        self._timetable = steps.timetable
        self._trace = trace = steps.timetable.trace
        self._scenes = scenes
        pauses = np.array(trace.info.context.pauses, np.int64).reshape(-1, 2)
        is_hidden = trace.tree.folded | trace.per_signature(op.category == "Trace" for op in trace.signatures)
        tables = (
            (trace.spans.start, trace.spans.end, caused_at(trace), is_hidden),
            (trace.calls.start, trace.calls.end, trace.calls.start, np.False_),
            (pauses[:, 0], pauses[:, 1], pauses[:, 0], np.False_),
        )
        first_event = 0
        parts = []
        for start, end, caused, hidden in tables:
            rows = self._touching_a_scene(start, end, caused, hidden)
            parts.append((rows + first_event, start[rows], end[rows], caused[rows]))
            first_event += len(start)
        self._event, self._start, self._end, self._caused = map(np.concatenate, zip(*parts, strict=True))
        self._longest_first = self._by_scene()
        self._lane_of = cache(self._lane)

    def _touching_a_scene(
        self, start: Array, end: Array, caused: Array, is_hidden: Array | np.bool_
    ) -> Array:
        starts = np.array([scene.start for scene in self._scenes] + [np.iinfo(np.int64).max])
        ends = np.array([scene.end for scene in self._scenes])
        following = starts[ends.searchsorted(np.minimum(start, caused), "right")]
        return np.flatnonzero((following <= end) & ~is_hidden)

    def _by_scene(self) -> list[Array]:
        """Return each scene's events, the longest first. A kernel also belongs to the scene that launched it."""
        order = np.argsort(self._caused, kind="stable")
        ends = np.array([scene.end for scene in self._scenes])
        caused = self._caused[order]
        home = ends.searchsorted(self._caused, "right").clip(max=len(ends) - 1)
        starts = np.array([scene.start for scene in self._scenes])
        crossing = np.flatnonzero((self._end > ends[home]) | (self._caused < starts[home]))
        result = []
        for scene in self._scenes:
            own = order[slice(*caused.searchsorted((scene.start, scene.end)))]
            is_passing = (self._caused[crossing] < scene.start) & (self._end[crossing] > scene.start)
            events = np.append(own, crossing[is_passing & (self._start[crossing] < scene.end)])
            result.append(events[np.argsort(self._start[events] - self._end[events], kind="stable")])
        return result

    def layout(self, most: int) -> Layout:
        counts = np.array(list(map(len, self._longest_first)))
        weights = np.array([_WEIGHT_OF_A_KEY_SCENE if scene.is_key else 1 for scene in self._scenes])
        shares = _shares(counts, weights, most)
        merged = np.where(shares < counts, np.ceil(shares * _SHARE_FOR_MERGED).astype(np.int64), 0)
        shares = np.maximum(shares - merged, np.minimum(counts, 1))
        kept = np.unique(
            np.concatenate([own[:share] for own, share in zip(self._longest_first, shares, strict=True)])
        )
        kept = self._with_causes(kept)
        is_kept = np.zeros(len(self._event), bool)
        is_kept[kept] = True
        dropped = [own[~is_kept[own]] for own in self._longest_first]
        layout = self._laid_out(kept, list(map(len, dropped)))
        self._add_merged(layout, dropped, merged.tolist())
        return layout

    def _with_causes(self, kept: Array) -> Array:
        events = self._event[kept]
        causes = self._trace.tree.link[events[events < len(self._trace.spans)]]
        at = self._event.searchsorted(causes).clip(max=len(self._event) - 1)
        return np.union1d(kept, at[self._event[at] == causes]) if len(causes) else kept

    def _add_merged(self, layout: Layout, dropped: Sequence[Array], counts: Collection[int]) -> None:
        """Add lanes that merge the dropped events. Otherwise a stream of short kernels would look idle."""
        spans = self._trace.spans
        origin = self._trace.info.start_ns
        lanes = Numbering[Lane]({lane: number for number, lane in enumerate(layout.lanes)})
        names = Numbering[str]({name: number for number, name in enumerate(layout.names)})
        for events, most in zip(dropped, counts, strict=True):
            rows = self._event[events]
            rows = rows[rows < len(spans)]
            tracks = np.unique(spans.track[rows]).tolist()
            for track in tracks[:most]:
                own = rows[spans.track[rows] == track]
                if not len(busy := self._timetable.during(own)):
                    continue
                starts = np.sort(spans.start[own])
                gaps = np.sort(np.argsort(busy.end[:-1] - busy.start[1:])[: most // len(tracks)])
                title = self._lane_of(track, False, bool(self._trace.tree.on_device[own[0]]), True).title
                lane = lanes[Lane("merged", f"{title}: short events, merged")]
                for start, end in zip(
                    busy.start[np.append([0], gaps + 1)], busy.end[np.append(gaps, [-1])], strict=True
                ):
                    name = names[f"{starts.searchsorted(end) - starts.searchsorted(start):,} short events"]
                    layout.slices.append(
                        Slice(lane, 0, int(start - origin) / 1000, int(end - start) / 1000, name, NONE, 0)
                    )
        layout.lanes[:] = lanes
        layout.names[:] = names

    def _lane(self, track_number: int, is_call: bool, is_on_device: bool, is_work: bool) -> Lane:
        track = self._trace.tracks[track_number]
        if is_on_device:
            number = str(track.tid).removeprefix("stream ")
            stream = f"{self._trace.info.device or 'device'}:{track.pid}, stream {number}"
            return Lane("stream", stream) if is_work else Lane("beside", f"{stream}, labels")
        unnamed = f"thread {track.tid}" if isinstance(track.tid, int) else track.tid or str(track.pid)
        thread = track.name.strip() or unnamed.strip() or "unnamed thread"
        if is_call:
            return Lane("python", f"{thread}, Python")
        return Lane("thread", thread) if is_work else Lane("beside", f"{thread}, other ranges")

    def _described(self, events: Array) -> list[tuple[Lane, str, int, Details]]:
        """Return the lane, the name, the cause and the details of events, which must be in order."""
        trace = self._trace
        first_pause = len(trace.spans) + len(trace.calls)
        rows, call_events, pauses = np.split(events, events.searchsorted((len(trace.spans), first_pause)))
        calls = trace.calls.take(call_events - len(trace.spans))
        meaning = self._timetable.meaning[rows]
        on_device = trace.tree.on_device[rows]
        is_beside = trace.spans.is_async[rows] | (meaning == Meaning.OTHER)
        is_work = np.where(on_device, np.isin(meaning, DEVICE_WORK), ~is_beside)
        causes = np.where(on_device & is_work, trace.tree.link[rows], NONE)
        columns = (trace.spans.track[rows], on_device, is_work, trace.spans.signature[rows], causes)
        described = [
            (self._lane_of(track, False, device, work), trace.signatures[signature].name, cause, details)
            for track, device, work, signature, cause, details in zip(
                *(column.tolist() for column in columns), details_of(self._steps, rows), strict=True
            )
        ]
        for track, frame in zip(calls.track.tolist(), calls.frame.tolist(), strict=True):
            described.append(
                (self._lane_of(track, True, False, False), trace.frames[frame].name, NONE, Details())
            )
        pause = (Lane("interpreter", "Garbage collector"), "garbage collection", NONE, Details())
        return described + [pause] * len(pauses)

    def _laid_out(self, kept: Array, left_out: list[int]) -> Layout:
        described = self._described(self._event[kept])
        order = np.lexsort((-self._end[kept], self._start[kept]))
        kept = kept[order]
        position = {event: index for index, event in enumerate(self._event[kept].tolist())}
        lanes = sorted(
            {lane for lane, *_ in described},
            key=lambda lane: (_LANE_ORDER.index(lane.kind), len(lane.title), lane.title),
        )
        number = {lane: index for index, lane in enumerate(lanes)}
        names = Numbering[str]()
        all_details = Numbering[Details]({Details(): 0})
        slices = []
        open_ends: dict[Lane, list[int]] = {lane: [] for lane in lanes}
        origin = self._trace.info.start_ns
        for at, start, end in zip(
            order.tolist(), self._start[kept].tolist(), self._end[kept].tolist(), strict=True
        ):
            lane, name, cause, details = described[at]
            ends = open_ends[lane]
            while ends and ends[-1] <= start:
                ends.pop()
            times = (start - origin) / 1000, (end - start) / 1000
            slices.append(
                Slice(
                    number[lane],
                    len(ends),
                    *times,
                    names[name],
                    position.get(cause, NONE),
                    all_details[details],
                )
            )
            ends.append(end)
        return Layout(lanes, list(names), list(all_details), slices, left_out)
