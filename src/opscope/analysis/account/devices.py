"""Works out what each device did with its time, and why it was idle."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opscope.analysis.account.account import Account
from opscope.analysis.account.intervals import Intervals, share_out
from opscope.analysis.account.segments import LONG_GAP_NS, State
from opscope.analysis.account.timetable import Timetable
from opscope.analysis.account.vocabulary import Meaning
from opscope.pickling import public
from opscope.trace.tables import NONE, Array

_LONG_OP_NS = 500_000
_FEW_LAUNCHES = 10  # with so few between two synchronizations, the host can never get ahead of the device


@public
@dataclass
class Device:
    """The times of one device, such as "cuda:0", in microseconds. Work that overlaps counts once.

    `span_us` runs from the start of its first work to the end of its last, and is `busy_us` plus `idle_us`.
    `communication_us` is the time in collective kernels, and `compute_us` the time in other kernels.
    `exposed_communication_us` is communication while no compute runs. `launches` counts kernels, copies and memsets.
    """

    device: str
    span_us: float
    busy_us: float
    idle_us: float
    compute_us: float
    communication_us: float
    exposed_communication_us: float
    launches: int
    launch_delay_us: float | None
    """The median time from the end of a launch to the start of its work, or None if no launch was recorded."""
    longest_launch_delay_us: float | None


@dataclass
class Idle:
    device: str
    cause: str
    meanwhile: str  # the function or op that the host ran
    idle_us: float


def work_by_device(timetable: Timetable) -> dict[str, Array]:
    trace = timetable.trace
    tracks = trace.spans.track[timetable.device_work]
    streams: dict[str, list[int]] = {}
    for track in np.unique(tracks).tolist():
        streams.setdefault(f"{trace.info.device or 'device'}:{trace.tracks[track].pid}", []).append(track)
    names = sorted(streams, key=lambda name: (len(name), name))  # cuda:10 comes after cuda:9
    return {name: timetable.device_work[np.isin(tracks, streams[name])] for name in names}


def _device_row(timetable: Timetable, name: str, work: Array) -> Device:
    spans = timetable.spans
    compute = timetable.during(work[timetable.meaning[work] == Meaning.KERNEL])
    communication = timetable.during(work[timetable.meaning[work] == Meaning.COLLECTIVE_KERNEL])
    span = int(spans.end[work].max() - spans.start[work].min())
    busy = timetable.during(work).total
    launch = timetable.trace.tree.launch[work]
    delays = np.maximum(spans.start[work] - spans.end[launch], 0)[launch != NONE] / 1000
    return Device(
        device=name,
        span_us=span / 1000,
        busy_us=busy / 1000,
        idle_us=(span - busy) / 1000,
        compute_us=compute.total / 1000,
        communication_us=communication.total / 1000,
        exposed_communication_us=(communication - compute).total / 1000,
        launches=len(work),
        launch_delay_us=float(np.median(delays)) if len(delays) else None,
        longest_launch_delay_us=float(delays.max()) if len(delays) else None,
    )


def device_rows(timetable: Timetable) -> list[Device]:
    return [_device_row(timetable, name, work) for name, work in work_by_device(timetable).items()]


def idle_by_cause(account: Account, work: Array, during: Intervals) -> dict[str, Intervals]:
    """Split a device's idle time by cause. Each idle moment gets the first cause in the list below that applies."""
    timetable = account.timetable
    between_ops = (account.long_gaps | account.users_python).longer_than(LONG_GAP_NS)
    spans = timetable.spans
    gaps = during - timetable.during(work)
    work = work[np.argsort(spans.start[work], kind="stable")]
    following = work.take(spans.start[work].searchsorted(gaps.end), mode="clip")
    launch = timetable.trace.tree.launch[following]
    is_followed = spans.start[following] >= gaps.end
    syncs = timetable.during(timetable.synchronizations)
    waited = timetable.busy.between(syncs.start, syncs.end)
    between_syncs = Intervals(syncs.end[:-1], syncs.start[1:])
    ops = timetable.rows(Meaning.OP, Meaning.RUNTIME_CALL)
    ops = ops[spans.end[ops] - spans.start[ops] > _LONG_OP_NS]
    claims = [
        ("queued", gaps.take(is_followed & (launch != NONE) & (spans.end[launch] <= gaps.start))),
        ("unknown", gaps.take(is_followed & (launch == NONE) & (spans.link[following] == NONE))),
        ("compile", timetable.compiling),
        ("data_loading", timetable.data),
        ("garbage_collection", timetable.gc_pauses),
        ("communication", timetable.waiting_for_peers),
        # Without the wait, the host would have been ahead of the device by the time that it waited.
        ("host_sync", Intervals.covering(syncs.start, syncs.end + waited)),
        ("waiting", between_ops & account.states[State.WAITING]),
        ("python", between_ops),
        ("host_op", timetable.during(ops[syncs.between(spans.start[ops], spans.end[ops]) == 0])),
        ("host_sync", gaps.take(syncs.between(gaps.start, gaps.end) > 0)),
        (
            "host_sync",
            between_syncs.take(np.diff(spans.start[work].searchsorted(syncs.end)) <= _FEW_LAUNCHES),
        ),
        ("launch_bound", gaps),
    ]
    return share_out(gaps, claims)[0]


class _Meanwhile:
    """Finds what the host ran: a backward node on any thread, or else the main thread's op, function or label."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._timetable = timetable = account.timetable
        tracks = np.unique(timetable.spans.track[timetable.rows(Meaning.BACKWARD)]).tolist()
        self._ranges = [timetable.occupancy(Meaning.BACKWARD, track=track) for track in tracks]
        ops = timetable.rows(Meaning.OP, Meaning.RUNTIME_CALL, Meaning.SYNCHRONIZE)
        self._ranges.append(timetable.occupancy_of(np.unique(timetable.outermost_op[ops])))
        labels = (Meaning.LABEL, Meaning.DATA, Meaning.OPTIMIZER_STEP, Meaning.COMPILE)
        self._labels = timetable.occupancy(*labels)

    def of(self, moments: Intervals) -> Iterator[tuple[str, int]]:
        """Yield names, each with the nanoseconds of `moments` that the host spent there."""
        names = self._timetable.names
        anything = np.append(np.ones(len(names), bool), False)
        for ranges in self._ranges:
            yield from zip(names, ranges.time_by_label(moments, len(names)).tolist(), strict=False)
            moments -= ranges.where(anything)
        if len(self._account.glimpses.time):
            yield from self._account.by_line(moments).items()
        else:
            places = [*(f"Python in {name}" for name in names), "Python"]
            yield from zip(places, self._labels.time_by_label(moments, len(names)).tolist(), strict=True)


def idle_rows(timetable: Timetable) -> list[Idle]:
    """Return the idle time by device, cause and host code, the longest first."""
    if not len(timetable.device_work):
        return []
    account = Account.of_main_thread(timetable)
    meanwhile = _Meanwhile(account)
    idle_ns = Counter[tuple[str, str, str]]()
    for device, work in work_by_device(timetable).items():
        span = Intervals.of([(timetable.spans.start[work].min(), timetable.spans.end[work].max())])
        for cause, moments in idle_by_cause(account, work, span).items():
            is_due_to_host = cause not in ("queued", "unknown") and len(moments)
            for name, time in meanwhile.of(moments) if is_due_to_host else [("", moments.total)]:
                if time:
                    idle_ns[device, cause, name] += time
    return [Idle(*key, time / 1000) for key, time in idle_ns.most_common()]
