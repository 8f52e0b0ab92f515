"""What an activity profiler is. The built-in ones and plug-ins implement the same two protocols."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from opscope.config import Activity, ProfilerConfig
from opscope.pickling import public
from opscope.trace.trace import Trace


@public
@dataclass(frozen=True, slots=True)
class ActivityEvent:
    """One event of a plug-in. Times are `time.time_ns()` values."""

    name: str
    start_ns: int
    end_ns: int
    track: str = ""
    """A lane of the plug-in's own, such as a queue. Events nest within a track."""
    caused_at: tuple[int, int] | None = None
    """`(threading.get_native_id(), time.time_ns())`, taken inside the op that caused the event."""
    args: Mapping[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""


@public
class ActivitySession(Protocol):
    """One recording. If it has a `close()`, that is called last, whatever happened before."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def collect(self) -> Iterable[ActivityEvent] | Trace: ...


@public
class ActivityProfiler(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def activities(self) -> Collection[Activity]:
        """What users may put in `activities=` to ask for it."""

    def configure(self, config: ProfilerConfig) -> ActivitySession | None:
        """Return a session that is ready to start, or None to stay out of this recording."""


class OpSession(ActivitySession, Protocol):
    """A recorder's session: the one that records torch's ops, of which a recording has exactly one.

    After an interrupt, `stop` and `collect` are called again, and `stop` even if `start` was cut short.
    It may have `stops_on_any_thread = True`, an `is_recording()` that is false once something else has ended
    it, and a list of `notes` to warn of. If it has `warm_up()`, a schedule's warm-up calls that, and then
    either `start()` or `cool_down()`. A `size()`, the events so far, lets a flight recorder restart it less often.
    """

    def collect(self) -> Trace: ...

    def pause(self, paused: bool, activities: frozenset[Activity]) -> None: ...

    def abandon(self) -> None:
        """Stop recording in a forked child, without collecting."""


Factory = Callable[[], ActivityProfiler]
