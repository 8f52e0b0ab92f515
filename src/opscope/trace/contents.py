"""What a trace stores: its columns, the records that they refer to, and facts about the recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opscope.pickling import public
from opscope.trace.context import Context
from opscope.trace.identity import Owner
from opscope.trace.records import Frame, Signature, Track
from opscope.trace.tables import NONE, Allocations, Array, Calls, Marks, Sightings, Spans

OPTION_FLAGS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "all_threads")
"""The fields that a TraceInfo takes from the config."""
INFO_FLAGS = (*OPTION_FLAGS, "truncated")
MOST_RANKS = 1 << 20
_NO_MARKS, _NO_CONTEXT = Marks(), Context()
"""A plain default also serves the pickles of releases that had no such field."""


@public
@dataclass(frozen=True, kw_only=True)
class TraceInfo:
    profiler: str = ""
    """The activity profiler that recorded the ops, or the kind of file that they came from."""
    start_ns: int = 0
    end_ns: int = 0
    device: str | None = None
    record_shapes: bool = False
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    all_threads: bool = False
    truncated: bool = False
    """Whether `max_events` ended the recording early."""
    device_is_partial: bool = False
    """Whether some of what the device did is missing."""
    device_records_lost: int = 0
    """How many records the tracer says that it dropped. A launch and its kernel are up to four."""
    left_out: tuple[str, ...] = ()
    """What else is missing, in words."""
    repaired_events: int = 0
    """How many events were invalid JSON in their file, and could be read whole all the same."""
    from_json: bool = False
    host: str = ""
    rank: int | None = None
    world_size: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    is_whole_program: bool = False
    """It begins with the program's imports and set-up."""
    has_failed: bool = False
    """The program ended with an error."""
    context: Context = _NO_CONTEXT
    windows: tuple[tuple[int, int], ...] = ()
    """If it was cut to a label, the stretches of time that are left."""

    @property
    def gaps(self) -> tuple[str, ...]:
        """What the profile lacks. Whatever shows its figures shows these too."""
        found = list(self.left_out)
        if self.truncated:
            found.append("recording stopped at max_events")
        if self.device_records_lost:
            found.append(f"at least {self.device_records_lost:,} device records were lost")
        elif self.device_is_partial:
            found.append("device records were lost, and the tracer did not say how many")
        return tuple(found)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Contents:
    """The stored part of a `Trace`. Everything else is derived from it."""

    info: TraceInfo = field(default_factory=TraceInfo)
    spans: Spans = field(default_factory=Spans)
    allocations: Allocations = field(default_factory=Allocations)
    calls: Calls = field(default_factory=Calls)
    sightings: Sightings = field(default_factory=Sightings)
    marks: Marks = _NO_MARKS
    owners: Sequence[Owner] = ()
    signatures: Sequence[Signature] = ()
    tracks: Sequence[Track] = ()
    frames: Sequence[Frame] = ()
    texts: Sequence[str] = ()

    def per_signature(self, values: Iterable[Any], dtype: Any = bool) -> Array:
        """Spread one value per signature over the spans."""
        return np.fromiter(values, dtype, len(self.signatures))[self.spans.signature]

    def stack(self, frame: int) -> list[str]:
        """The call path that ends in `frame`, innermost first."""
        names = []
        while frame != NONE:
            name, frame, _ = self.frames[frame]
            if name:
                names.append(name)
        return names
