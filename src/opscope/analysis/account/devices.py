"""What each device did with its time, and why it stood idle."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opscope.analysis.account.functions import Functions, users_python
from opscope.analysis.account.intervals import Intervals
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.pickling import public
from opscope.trace.tables import NONE, Array

LONG_STRETCH_NS = 2_000_000
"""No op's own overhead keeps Python busy for as long."""
_LONG_OP_NS = 500_000
_FEW_LAUNCHES = 10
"""With no more between two waits, the host can never get ahead."""


@public
@dataclass
class Device:
    """In microseconds. Each time is that of a union of intervals."""

    device: str
    span_us: float
    """From the first start to the last end."""
    busy_us: float
    idle_us: float
    compute_us: float
    communication_us: float
    exposed_communication_us: float
    """With no compute beside it."""
    launches: int
    launch_delay_us: float | None
    """The median, from the end of a launch to the start of its work."""
    longest_launch_delay_us: float | None


@dataclass
class Idle:
    device: str
    cause: str
    meanwhile: str
    """The host's function or op."""
    idle_us: float


def work_by_device(timetable: Timetable) -> dict[str, Array]:
    trace, rows = timetable.trace, timetable.device_work
    tracks = timetable.spans.track[rows]
    by_process: dict[int | str, list[int]] = {}
    for track in np.unique(tracks).tolist():
        by_process.setdefault(trace.tracks[track].pid, []).append(track)
    kind = trace.info.device or "device"
    named = {f"{kind}:{pid}": rows[np.isin(tracks, own)] for pid, own in by_process.items()}
    return dict(sorted(named.items(), key=lambda item: (len(item[0]), item[0])))


def device_rows(timetable: Timetable) -> list[Device]:
    spans, found = timetable.spans, []
    for name, rows in work_by_device(timetable).items():
        meaning = timetable.meaning[rows]
        compute = timetable.during(rows[meaning == Meaning.KERNEL])
        communication = timetable.during(rows[meaning == Meaning.COLLECTIVE_KERNEL])
        span, busy = int(spans.end[rows].max() - spans.start[rows].min()), timetable.during(rows).total
        launch = timetable.trace.tree.launch[rows]
        delays = np.maximum(spans.start[rows] - spans.end[launch], 0)[launch != NONE] / 1000
        found.append(
            Device(
                device=name,
                span_us=span / 1000,
                busy_us=busy / 1000,
                idle_us=(span - busy) / 1000,
                compute_us=compute.total / 1000,
                communication_us=communication.total / 1000,
                exposed_communication_us=(communication - compute).total / 1000,
                launches=len(rows),
                launch_delay_us=float(np.median(delays)) if len(delays) else None,
                longest_launch_delay_us=float(delays.max()) if len(delays) else None,
            )
        )
    return found


def long_python(timetable: Timetable) -> Intervals:
    found = (timetable.phases["python"] - timetable.collecting) | users_python(
        timetable, Functions(timetable.trace)
    )
    return found.longer_than(LONG_STRETCH_NS)


def idle_by_cause(timetable: Timetable, work: Array, during: Intervals) -> dict[str, Intervals]:
    """Each idle moment has exactly one cause: the first in this list that applies."""
    spans, gaps = timetable.spans, during - timetable.during(work)
    work = work[np.argsort(spans.start[work], kind="stable")]
    following = work.take(spans.start[work].searchsorted(gaps.end), mode="clip")
    launch = timetable.trace.tree.launch[following]
    is_followed = spans.start[following] >= gaps.end
    syncs = timetable.during(timetable.synchronizations)
    waited = timetable.busy.between(syncs.start, syncs.end)
    between_syncs, launched = Intervals(syncs.end[:-1], syncs.start[1:]), spans.start[work]
    ops = timetable.rows(Meaning.OP, Meaning.RUNTIME_CALL)
    ops = ops[spans.end[ops] - spans.start[ops] > _LONG_OP_NS]
    claims = [
        ("queued", gaps.take(is_followed & (launch != NONE) & (spans.end[launch] <= gaps.start))),
        ("unknown", gaps.take(is_followed & (launch == NONE) & (spans.link[following] == NONE))),
        ("compile", timetable.compiling),
        ("data_loading", timetable.data),
        ("garbage_collection", timetable.collecting),
        ("communication", timetable.phases["communication"]),
        # Had the host not waited, it would have been that far ahead.
        ("host_sync", Intervals.covering(syncs.start, syncs.end + waited)),
        ("python", long_python(timetable)),
        ("host_op", timetable.during(ops[syncs.between(spans.start[ops], spans.end[ops]) == 0])),
        ("host_sync", gaps.take(syncs.between(gaps.start, gaps.end) > 0)),
        ("host_sync", between_syncs.take(np.diff(launched.searchsorted(syncs.end)) <= _FEW_LAUNCHES)),
        ("launch_bound", gaps),
    ]
    found: dict[str, Intervals] = {}
    for cause, moments in claims:
        claimed, gaps = gaps & moments, gaps - moments
        found[cause] = found[cause] | claimed if cause in found else claimed
    return found


class _Meanwhile:
    """What the host ran: a backward node on any thread, else the main thread's op, function or label."""

    def __init__(self, timetable: Timetable) -> None:
        self._timetable, self._functions = timetable, Functions(timetable.trace)
        tracks = np.unique(timetable.spans.track[timetable.rows(Meaning.BACKWARD)]).tolist()
        self._ranges = [timetable.occupancy(Meaning.BACKWARD, track=track) for track in tracks]
        rows = np.unique(
            timetable.outermost_op[timetable.rows(Meaning.OP, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE)]
        )
        self._ranges.append(timetable.occupancy_of(rows))
        self._labels = timetable.occupancy(
            Meaning.LABEL, Meaning.DATA, Meaning.OPTIMIZER_STEP, Meaning.COMPILE
        )

    def of(self, moments: Intervals) -> Iterator[tuple[str, int]]:
        timetable, names = self._timetable, self._timetable.names
        anything = np.append(np.ones(len(names), bool), False)
        for ranges in self._ranges:
            yield from zip(names, ranges.time_by_label(moments, len(names)).tolist(), strict=False)
            moments -= ranges.where(anything)
        if len(timetable.calls.times):
            functions = self._functions
            frames = np.where(functions.users != NONE, functions.users, functions.with_source)
            yield from functions.by_name(
                frames, timetable.calls.time_by_label(moments, len(frames) - 1)
            ).items()
        else:
            places = [*(f"Python in {name}" for name in names), "Python"]
            yield from zip(places, self._labels.time_by_label(moments, len(names)).tolist(), strict=True)


def idle_rows(timetable: Timetable) -> list[Idle]:
    """The longest first. A device's rows add up to its idle time."""
    found: dict[tuple[str, str, str], int] = {}
    devices, spans = work_by_device(timetable), timetable.spans
    meanwhile = _Meanwhile(timetable) if devices else None
    for device, work in devices.items():
        span = Intervals.of([(spans.start[work].min(), spans.end[work].max())])
        for cause, moments in idle_by_cause(timetable, work, span).items():
            is_hosts = cause not in ("queued", "unknown") and len(moments)
            for name, time in meanwhile.of(moments) if meanwhile and is_hosts else [("", moments.total)]:
                if time:
                    found[device, cause, name] = found.get((device, cause, name), 0) + time
    return [Idle(*key, time / 1000) for key, time in sorted(found.items(), key=lambda item: -item[1])]
