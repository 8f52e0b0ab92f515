"""What a trace stores: its columns, the records that they refer to, and facts about the recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opscope.pickling import public
from opscope.trace.context import Context
from opscope.trace.identity import Owner
from opscope.trace.records import EventKind, Frame, Signature, Track
from opscope.trace.status import Status
from opscope.trace.tables import (
    NONE,
    Allocations,
    Array,
    Calls,
    Marks,
    Readings,
    Samples,
    Shapes,
    Sightings,
    Spans,
    Table,
)

_EXPORTED_OPTIONS = ("record_shapes", "profile_memory", "with_stack", "with_flops", "all_threads")
OPTION_FLAGS = (*_EXPORTED_OPTIONS, "with_lines")
"""The fields that a TraceInfo takes from the config."""
INFO_FLAGS = (*_EXPORTED_OPTIONS, "truncated")
"""The fields that a Chrome trace keeps. It has no place for lines."""
MAX_RANK = 1 << 20
SNAPSHOT = "CUDA memory snapshot"
"""The `profiler` of a trace that was read from one."""
STOPPED_FOR_MEMORY = "The recording stopped because memory ran out, so later events are missing."
TABLES: dict[str, type[Table]] = {
    table.__name__.lower(): table
    for table in (Spans, Allocations, Calls, Sightings, Marks, Samples, Readings, Shapes)
}
"""The class of each table, by its attribute in a trace."""
# These are plain defaults, not factories, so that older pickles without the fields get them too.
_NO_MARKS = Marks()
_NO_SAMPLES = Samples()
_NO_READINGS = Readings()
_NO_SHAPES = Shapes()
_NO_CONTEXT = Context()


class KeptSteps(NamedTuple):
    """The steps of a part of a profile, as they were found in the whole."""

    definition: str
    are_guessed: bool
    bounds: tuple[tuple[int, int, int], ...]
    """The start, the end and the number of each."""


@public
@dataclass(frozen=True, kw_only=True)
class TraceInfo:
    """Facts about a recording as a whole. Get them from `prof.trace.info`."""

    profiler: str = ""
    """The recorder's name, such as "native" or "kineto". Another tool's trace has "Kineto JSON"."""
    start_ns: int = 0
    """The start of the recording, in nanoseconds since the Unix epoch. `end_ns` is its end."""
    end_ns: int = 0
    device: str | None = None
    """The type of device that was recorded, such as "cuda", or None."""
    record_shapes: bool = False
    """Whether this option of `opscope.profile` was on. The next five fields say the same for their options."""
    profile_memory: bool = False
    with_stack: bool = False
    with_flops: bool = False
    all_threads: bool = False
    with_lines: bool = False
    truncated: bool = False
    """Whether `max_events` ended the recording early."""
    device_is_partial: bool = False
    """Whether some device activities are missing."""
    device_records_lost: int = 0
    """The number of records that the device tracer says it dropped. One launch makes up to four records."""
    left_out: tuple[str, ...] = ()
    """A sentence for each other thing that is missing. `gaps` has these and the rest."""
    repaired_events: int = 0
    """The number of events that were invalid JSON in the file, and were repaired with no loss."""
    from_json: bool = False
    """Whether the profile was loaded from a Chrome trace."""
    host: str = ""
    """The name of the machine."""
    rank: int | None = None
    """The rank of the process in a distributed job, or None. `world_size` is the number of ranks."""
    world_size: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    """The values from `add_metadata()`, or the top-level entries of a Chrome trace."""
    is_whole_program: bool = False
    """Whether the recording includes the program's imports and set-up."""
    is_data_worker: bool = False
    """Whether the process is a worker of a DataLoader."""
    has_failed: bool = False
    """Whether the program ended with an error."""
    context: Context = _NO_CONTEXT
    """What happened besides the ops, such as garbage collections and compilations."""
    windows: tuple[tuple[int, int], ...] = ()
    """The start and end of each period that remains, if the profile was cut to a label."""
    window_phases: tuple[str, ...] = ()
    """For each window, the phase around it, such as "backward", or "" for none. It is empty if none has one."""
    main_track: int | None = None
    """After a cut to a time, the track of the whole profile's main thread."""
    cut_ns: int = 0
    """How much of its start the profile has lost to an option such as `--time`."""
    kept_steps: KeptSteps | None = None
    """After such a cut, the steps that remain, with their numbers."""
    earlier_peaks: tuple[tuple[str, int], ...] = ()
    """With `keep_last`, each device's peak of memory in the steps that were not kept."""
    status: Status | None = None
    """Where the job stood when it stalled or failed. Its layout is internal."""

    @property
    def gaps(self) -> tuple[str, ...]:
        """A sentence for each thing that the profile lacks. It is empty if the profile is complete."""
        gaps = list(self.left_out)
        if self.truncated:
            gaps.append("The recording stopped at max_events, so later events are missing.")
        if self.device_records_lost:
            gaps.append(
                f"Kernels are missing: at least {self.device_records_lost:,} device records were lost."
            )
        elif self.device_is_partial:
            gaps.append("Kernels are missing: device records were lost, and the tracer did not say how many.")
        return tuple(gaps)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Contents:
    """The stored part of a `Trace`. Everything else is computed from it."""

    info: TraceInfo = field(default_factory=TraceInfo)
    spans: Spans = field(default_factory=Spans)
    allocations: Allocations = field(default_factory=Allocations)
    calls: Calls = field(default_factory=Calls)
    sightings: Sightings = field(default_factory=Sightings)
    marks: Marks = _NO_MARKS
    samples: Samples = _NO_SAMPLES
    readings: Readings = _NO_READINGS
    shapes: Shapes = _NO_SHAPES
    owners: Sequence[Owner] = ()
    signatures: Sequence[Signature] = ()
    tracks: Sequence[Track] = ()
    frames: Sequence[Frame] = ()
    lines: Sequence[Frame] = ()
    """Call paths like `frames`, but each name has the line that was running, and not the first of its function."""
    texts: Sequence[str] = ()

    def per_signature(self, values: Iterable[Any], dtype: Any = bool) -> Array:
        """Take one value per signature, and return one value per span."""
        return np.fromiter(values, dtype, len(self.signatures)).take(self.spans.signature)

    def has_kind(self, *kinds: EventKind) -> Array:
        return self.per_signature(signature.kind in kinds for signature in self.signatures)

    def has_category(self, *categories: str) -> Array:
        return self.per_signature(signature.category in categories for signature in self.signatures)

    def stack(self, frame: int) -> list[str]:
        """Return the names of the functions in the call path that ends in `frame`, innermost first."""
        names = []
        while frame != NONE:
            name, frame, _ = self.frames[frame]
            if name:
                names.append(name)
        return names
