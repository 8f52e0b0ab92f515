"""The legacy profiler's functions, its lists of records for each thread, and its trace file."""

from collections import defaultdict
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from typing_extensions import Self

from opscope.config import ProfilerState
from opscope.errors import ProfilerError
from opscope.recording import profiler
from opscope.trace.events import AllocationEvent, Event, SpanEvent
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath


class profile(profiler.profile):
    """An `opscope.profile` that takes the legacy profiler's keywords. `use_cuda` times ops with CUDA events."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        record_shapes: bool = False,
        with_flops: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
    ) -> None:
        super().__init__(
            enabled=enabled,
            activities=["cpu", "cuda"] if use_cuda else ["cpu"],
            state=ProfilerState.CUDA_EVENTS,
            record_shapes=record_shapes,
            with_flops=with_flops,
            profile_memory=profile_memory,
            with_stack=with_stack,
        )

    def export_chrome_trace(
        self, path: StrPath, use_python_export: bool = False, *torchs: Any, **others: Any
    ) -> None:
        """Write the events to `path` as a plain JSON array. The other arguments are ignored."""
        self.events().export_chrome_trace(path)

    def thread_events(self) -> "list[list[LegacyEvent]]":
        """Return a list of records for each thread, in order of time."""
        return _thread_events(self.trace)


def _of_event(attribute: str, default: Any) -> Any:
    return lambda self: default if self.event is None else getattr(self.event, attribute)


class LegacyEvent:
    """One record, with the methods of torch's `ProfilerEvent`.

    Its `kind()` is "push" or "pop" for the start or end of a range, "memory_alloc", or "mark".
    """

    def __init__(self, kind: str, name: str, time_ns: int, thread: int, event: Event | None = None) -> None:
        self._kind = kind
        self._name = name
        self.time_ns = time_ns
        self._thread = thread
        self.event = event

    handle = correlation_id = _of_event("id", 0)
    fwd_thread_id = _of_event("fwd_thread", 0)
    sequence_nr = _of_event("sequence_nr", -1)
    node_id = _of_event("node_id", -1)
    scope = _of_event("scope", 0)
    flops = _of_event("flops", 0)
    shapes = _of_event("input_shapes", ())
    stack = _of_event("stack", ())
    is_async = _of_event("is_async", False)
    is_remote = _of_event("is_remote", False)
    has_cuda = _of_event("is_legacy", False)

    def kind(self) -> str:
        return self._kind

    def name(self) -> str:
        return self._name

    def thread_id(self) -> int:
        return self._thread

    def device(self) -> int:
        return 0 if self.has_cuda() else -1

    def start_us(self) -> float:
        return self.time_ns / 1000

    def cpu_elapsed_us(self, other: "LegacyEvent") -> float:
        return (other.time_ns - self.time_ns) / 1000

    def cuda_elapsed_us(self, other: "LegacyEvent") -> float:
        if self.event is None or self.event is not other.event or not self.has_cuda():
            raise ProfilerError(
                "CUDA time is known only between the push and the pop of one range, and needs use_cuda=True."
            )
        return self.event.device_time_total

    def cpu_memory_usage(self) -> int:
        return self.event.cpu_memory_usage if isinstance(self.event, AllocationEvent) else 0

    def cuda_memory_usage(self) -> int:
        return self.event.device_memory_usage if isinstance(self.event, AllocationEvent) else 0


def _thread_events(trace: Trace) -> list[list[LegacyEvent]]:
    # Each entry is (time, rank, record). At equal times, inner ranges pop first, then outer ranges push first.
    entries: dict[int, list[tuple[int, int, LegacyEvent]]] = defaultdict(list)
    for row in range(len(trace.spans)):
        span = SpanEvent.at(trace, row)
        push = LegacyEvent("push", span.trace_name, span.start_ns, span.thread, span)
        pop = LegacyEvent("pop", "", span.end_ns, span.thread, span)
        pop_time = max(span.end_ns, span.start_ns + 1)  # so that a pop sorts after its push
        entries[span.thread] += [(span.start_ns, row, push), (pop_time, -row - 1, pop)]
    for row in range(len(trace.allocations)):
        allocation = AllocationEvent.at(trace, row)
        record = LegacyEvent("memory_alloc", "", allocation.start_ns, allocation.thread, allocation)
        entries[allocation.thread].append((allocation.start_ns, len(trace.spans), record))
    threads = [[record for _, _, record in sorted(own, key=itemgetter(0, 1))] for own in entries.values()]
    first_thread = next(iter(entries), 0)
    start = LegacyEvent("mark", "__start_profile", trace.info.start_ns, first_thread)
    stop = LegacyEvent("mark", "__stop_profile", trace.info.end_ns, first_thread)
    first, *others = threads or [[]]
    return [[start, *first, stop], *others]


_enabled: list[profile] = []


def enable(**options: bool) -> None:
    """Start recording. The options are the keywords of `profile`."""
    recording = profile(**options)
    recording.start()
    _enabled.append(recording)


def disable() -> list[list[LegacyEvent]]:
    """Stop recording, and return each thread's records in order of time."""
    if not _enabled:
        raise ProfilerError("The legacy profiler is not enabled. Call enable() first.")
    _enabled[0].stop()
    return _enabled.pop().thread_events()


class ProfilerGuard:
    """Records a `with` block, and then calls `on_events` with the result of `disable()`."""

    def __init__(self, on_events: Callable[[list[list[LegacyEvent]]], object], **options: bool) -> None:
        self._on_events = on_events
        self._options = options

    def __enter__(self) -> Self:
        enable(**self._options)
        return self

    def __exit__(self, *exception: object) -> None:
        self._on_events(disable())


class RecordProfile(profile):
    """Records a `with` block, and writes its trace to `path` as a plain JSON array."""

    def __init__(self, path: StrPath) -> None:
        super().__init__()
        self.on_trace_ready = lambda finished: finished.export_chrome_trace(path)
