"""Joins what a device's tracer reports to the ops that caused it. Both built-in recorders go through here."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import orjson

from opscope.trace.nesting import enclosing
from opscope.trace.numbering import Numbering
from opscope.trace.records import COLLECTIVE_NAME, LAUNCH_CATEGORIES, EventKind, Signature, Track
from opscope.trace.selection import caused_at, only
from opscope.trace.tables import NONE, Array, Spans, Table, column, positions_in
from opscope.trace.trace import Trace, nested

ANNOTATION, OVERHEAD = "gpu_user_annotation", "overhead"
_ONLY_OF_THE_OP = ("Global rank start", "Global rank stride", "Rank", "Is asynchronized op")


class Activities(Table):
    """Kernels, copies and the like, the runtime calls that launched them, and the tracer's own overhead."""

    start: Array = column("int64")
    end: Array = column("int64")
    op_id: Array = column("int64")
    """The id of the op that was running at the launch, or of an annotation's label; else 0."""
    correlation: Array = column("int64")
    """The tracer's id of the launch. It is another counter than `op_id`, and the two overlap."""
    device: Array = column("int64")
    resource: Array = column("int64")
    """The stream, or a launch's thread."""
    category: Array = column("int32")
    """Like `name`, a position in the names that come with the table."""
    name: Array = column("int32")
    args: Array = column("int32")
    """A position in the texts that come with it."""


class Source(NamedTuple):
    activities: Activities
    names: Sequence[str]
    texts: Sequence[str]
    device_type: int
    thread_aliases: Sequence[int] = ()
    """For each of the ops' tracks, another id by which the tracer may know that thread."""


def json_or_text(text: str) -> Any:
    """torch and Kineto paste values into their files as they are given, so some are not JSON."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return text


def collective_details(facts: Mapping[str, str]) -> dict[str, Any]:
    """Kineto's files have the lists as text, since long ones are cut."""
    return {
        name: text if text.startswith("[") else json_or_text(text) for name, text in sorted(facts.items())
    }


def _distinct_pairs(first: Array, second: Array) -> tuple[list[tuple[int, int]], Array]:
    """The distinct pairs of 32-bit numbers, and each row's position among them."""
    keys = first.astype(np.int64) << 32 | second.astype(np.int64) & 0xFFFFFFFF
    distinct = np.unique(keys)
    pairs = zip((distinct >> 32).tolist(), distinct.astype(np.int32).tolist(), strict=True)
    return list(pairs), distinct.searchsorted(keys)


class _Joiner:
    def __init__(self, ops: Trace, source: Source) -> None:
        self._ops, activities = ops, source.activities
        self._activities, self._words, self._details, self._device_type, aliases = source
        self._threads_called: dict[int | str, list[int]] = defaultdict(list)
        for at, thread in [*enumerate(track.tid for track in ops.tracks), *enumerate(aliases)]:
            self._threads_called[thread].append(at)
        self.signatures, self.tracks, self.texts = list(ops.signatures), list(ops.tracks), list(ops.texts)
        self._op = positions_in(ops.spans.correlation, activities.op_id)
        self._is_launch = self._is_of(*LAUNCH_CATEGORIES)
        self.is_annotation = self._is_of(ANNOTATION)
        self._on_device = ~self._is_launch & ~self._is_of(OVERHEAD)

    def _is_of(self, *categories: str) -> Array:
        wanted = np.array([word in categories for word in self._words], bool)
        found: Array = wanted[self._activities.category]
        return found

    def _of_op(self, values: Array, default: int = NONE) -> Array:
        found = np.full(len(self._op), default, values.dtype)
        found[self._op != NONE] = values[self._op[self._op != NONE]]
        return found

    def spans(self) -> Spans:
        activities, track = self._activities, self._track()
        link = self._link()
        columns = {
            "start": activities.start,
            "end": activities.end,
            "signature": self._signature(),
            "track": track,
            "link": link,
            "args": self._args(),
            "correlation": np.where(self.is_annotation, 0, activities.correlation),
            "is_async": self._on_device,
        }
        if len(self._ops.calls):
            columns["frame"] = self._frame(track, link)
        return Spans(columns)

    def _signature(self) -> Array:
        """An annotation is named after its label."""
        name = np.where(
            self.is_annotation & (self._op != NONE),
            ~self._of_op(self._ops.spans.signature),
            self._activities.name,
        )
        pairs, position = _distinct_pairs(self._activities.category, name)
        known: Numbering[Signature] = Numbering()
        numbers = []
        for category, word in pairs:
            text = self._words[word] if word >= 0 else self._ops.signatures[~word].name
            numbers.append(len(self.signatures) + known[self._new_signature(text, self._words[category])])
        self.signatures += known
        found: Array = np.array(numbers)[position]
        return found

    def _new_signature(self, name: str, category: str) -> Signature:
        if category in LAUNCH_CATEGORIES:
            return Signature(name, EventKind.OP, category)
        if category == OVERHEAD:
            return Signature(name, EventKind.OTHER, category)
        return Signature(name, EventKind.DEVICE, category, device_type=self._device_type)

    def _track(self) -> Array:
        activities = self._activities
        track = np.where(self._is_launch, self._of_op(self._ops.spans.track), NONE)
        with_an_op = track != NONE
        rest = np.flatnonzero(~with_an_op)
        # In a container, a process and a thread may well have the numbers of a device and a stream.
        owner = np.where(self._is_launch[rest], -2, activities.device[rest])
        places, position = _distinct_pairs(owner, activities.resource[rest])
        for number, (_, resource) in enumerate(places):
            rows = rest[position == number]
            device = activities.device.item(rows[0])
            threads = []
            if self._is_launch[rows[0]]:
                threads = np.unique(track[with_an_op & (activities.resource == resource)]).tolist()
                threads += self._threads_called[resource]
            if threads:
                track[rows] = self._latest_begun(threads, activities.start[rows])
            else:
                track[rows] = len(self.tracks)
                self.tracks.append(Track(device, resource, name=self._lane_name(rows[0], resource)))
        return track

    def _latest_begun(self, threads: list[int], times: Array) -> Array:
        spans, tracks = self._ops.spans, np.unique(threads)
        if len(tracks) == 1 or not len(spans):
            return tracks[:1]
        begun = spans.start.take(spans.track.searchsorted(tracks), mode="clip")
        order = np.argsort(begun)
        found: Array = tracks[order][np.maximum(begun[order].searchsorted(times, "right") - 1, 0)]
        return found

    def _lane_name(self, row: int, resource: int) -> str:
        if self._on_device[row]:
            return f"stream {resource}"
        return "" if self._is_launch[row] else "tracing overhead"

    def _link(self) -> Array:
        """To the op; what was launched outside any, such as a graph's kernels, is linked to its launch."""
        correlation, link = self._activities.correlation, self._op.copy()
        loose = np.flatnonzero((link == NONE) & self._on_device & ~self.is_annotation)
        if len(loose):
            launch = positions_in(np.where(self._is_launch, correlation, 0), correlation[loose])
            link[loose] = np.where(launch == NONE, NONE, launch + len(self._ops.spans))
        return link

    def _args(self) -> Array:
        """A collective's kernels repeat its op's sizes and group, as in Kineto's files."""
        is_collective = np.array([*(one.name == COLLECTIVE_NAME for one in self._ops.signatures), False])
        inherits = self._is_of("kernel") & is_collective[self._of_op(self._ops.spans.signature)]
        of_op = np.where(inherits, self._of_op(self._ops.spans.args), NONE)
        pairs, position = _distinct_pairs(self._activities.args, of_op)
        numbers = []
        for own, inherited in pairs:
            text = self._details[own]
            if inherited != NONE:
                facts = json.loads(self.texts[inherited]).items()
                text = json.dumps(
                    json.loads(text) | {key: one for key, one in facts if key not in _ONLY_OF_THE_OP}
                )
            numbers.append(NONE if text == "{}" else len(self.texts))
            self.texts += [] if text == "{}" else [text]
        found: Array = np.array(numbers)[position]
        return found

    def _frame(self, track: Array, link: Array) -> Array:
        calls, first = self._ops.calls, len(self._ops.spans)
        frame = np.where(self._is_launch, self._of_op(self._ops.spans.frame), NONE)
        bare = np.unique(link[link >= first]) - first
        if len(bare):
            call = enclosing(calls.start, calls.end, calls.track, self._activities.start[bare], track[bare])
            frame[bare] = np.append(calls.frame, NONE)[call]
        return frame


def with_activities(ops: Trace, source: Source, until_ns: int) -> Trace:
    """Until now, the spans of `ops` hold their ids in the column `correlation`.

    `until_ns`, unless 0, is when `max_events` ended the recording. What was launched later is left out.
    """
    own = Spans({name: values for name, values in ops.spans.stored.items() if name != "correlation"})
    if not len(source.activities):
        return replace(ops, spans=own)
    joiner = _Joiner(ops, source)
    spans = own.followed_by(joiner.spans())
    # Ops are in order already, so the ends need no sorting. An annotation begins with its first kernel.
    comes_later = np.concatenate([np.zeros(len(own), bool), ~joiner.is_annotation])
    order = np.lexsort((comes_later, spans.start, spans.track))
    joined = replace(
        ops,
        spans=nested(spans, order),
        signatures=joiner.signatures,
        tracks=joiner.tracks,
        texts=joiner.texts,
    )
    return replace(joined, spans=only(joined.spans, caused_at(joined) <= until_ns)) if until_ns else joined
