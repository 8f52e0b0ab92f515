"""Reads the pickle that `torch.cuda.memory._dump_snapshot` writes. Nothing in the file is ever run."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, NoReturn

import msgspec
import numpy as np

from opscope.errors import FormatError
from opscope.trace.contents import SNAPSHOT, TraceInfo
from opscope.trace.numbering import Numbering
from opscope.trace.records import DeviceType, Frame, Track
from opscope.trace.status import Ending, Holding, Shortage, Status
from opscope.trace.tables import NONE, Allocations
from opscope.trace.trace import Trace

MAGIC = pickle.PROTO
_INSTALLED = re.compile(r".*(-packages|/lib/python3\.\d+)/")
_MOST_DEVICES = 127
_LARGEST_NUMBER = 2**62
_NO_HISTORY = "The snapshot has no history, so it shows only the moment at which it was taken."


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise FormatError(
            f"The pickle names {module}.{name}, so it is refused. A CUDA memory snapshot holds only plain data."
        )


class _Call(msgspec.Struct):
    filename: str
    line: int
    name: str


class _Block(msgspec.Struct):
    size: int
    state: str
    address: int | None = None
    requested_size: int | None = None
    frames: Any = ()


class _Segment(msgspec.Struct):
    address: int
    total_size: int
    blocks: Any
    device: int = 0


class _Entry(msgspec.Struct):
    action: str
    size: int = 0
    addr: int = 0
    time_us: int = 0
    frames: Any = ()


class _Snapshot(msgspec.Struct):
    segments: list[_Segment]
    device_traces: list[Any] = []


class _Change(NamedTuple):
    """An allocation, a free (negative `bytes`), or a request that failed."""

    time_us: int
    address: int
    bytes: int
    line: int
    reserved: int
    has_failed: bool = False


class _Reader:
    def __init__(self, most_items: int) -> None:
        self.lines: Numbering[Frame] = Numbering()
        self.libraries: set[str] = set()
        self._line_of_list: dict[int, int] = {}
        self._items_left = most_items

    def items(self, values: Any, kind: Any) -> list[Any]:
        """A pickle can repeat a long list at no cost, so the work is limited by the size of the file."""
        items: list[Any] = msgspec.convert(values, list[kind])
        self._items_left -= len(items)
        if self._items_left < 0:
            raise FormatError("The snapshot is damaged: it repeats its parts more often than torch does.")
        return items

    def line(self, frames: Any) -> int:
        """Number a stack, which torch lists innermost first. C++ frames are left out."""
        if id(frames) not in self._line_of_list:
            line = NONE
            for call in reversed(self.items(frames, _Call)):
                if call.filename.endswith((".py", ">")):
                    file = _INSTALLED.sub("", call.filename)
                    line = self.lines[Frame(f"{file}({call.line}): {call.name}", line)]
                    if file != call.filename:
                        self.libraries.add(file.partition("/")[0])
            self._line_of_list[id(frames)] = line
        return self._line_of_list[id(frames)]

    def _live_blocks(self, segments: list[_Segment]) -> Iterator[tuple[int, int, int]]:
        for segment in segments:
            address = segment.address
            for block in self.items(segment.blocks, _Block):
                if block.state.startswith("active"):
                    yield (
                        block.address or address,
                        block.requested_size or block.size,
                        self.line(block.frames),
                    )
                address += block.size

    def changes(self, segments: list[_Segment], entries: list[_Entry]) -> list[_Change]:
        """Return one device's changes. The history may have lost its start, so it is replayed from its end."""
        live = {address: (size, line) for address, size, line in self._live_blocks(segments)}
        reserved = sum(segment.total_size for segment in segments)
        changes = []
        for entry in reversed(entries):
            if entry.action == "alloc":
                live.pop(entry.addr, None)
                changes.append(
                    _Change(entry.time_us, entry.addr, entry.size, self.line(entry.frames), reserved)
                )
            elif entry.action == "free_completed":
                live[entry.addr] = (entry.size, self.line(entry.frames))
                changes.append(_Change(entry.time_us, entry.addr, -entry.size, NONE, reserved))
            elif entry.action == "oom":
                changes.append(_Change(entry.time_us, 0, entry.size, self.line(entry.frames), reserved, True))
            elif entry.action in ("segment_alloc", "segment_map"):
                reserved -= entry.size
            elif entry.action in ("segment_free", "segment_unmap"):
                reserved += entry.size
        start_us = min((entry.time_us for entry in entries), default=0)
        older = [_Change(start_us, address, size, line, reserved) for address, (size, line) in live.items()]
        return older + changes[::-1]


def _totals(changes: list[_Change]) -> Any:
    return np.cumsum([0 if change.has_failed else change.bytes for change in changes], dtype=np.int64)


def _shortage(device: int, changes: list[_Change]) -> Shortage:
    """Return what was live at the last failure, or else at the peak."""
    totals = _totals(changes)
    failures = [position for position, change in enumerate(changes) if change.has_failed]
    moment = failures[-1] if failures else int(totals.argmax())
    live: dict[int, _Change] = {}
    for change in changes[: moment + 1]:
        if change.bytes < 0:
            live.pop(change.address, None)
        elif not change.has_failed:
            live[change.address] = change
    by_line = defaultdict(list)
    for change in live.values():
        by_line[change.line].append(change.bytes)
    used = max(changes[moment].reserved, int(totals[moment]))
    return Shortage(
        device=f"cuda:{device}",
        kind="failure" if failures else "peak",
        request=changes[moment].bytes,
        line=changes[moment].line,
        used=used,
        unused=used - int(totals[moment]),
        holdings=tuple(Holding(line, sum(sizes), len(sizes)) for line, sizes in by_line.items()),
    )


def _allocations(device: int, changes: list[_Change]) -> Allocations:
    time_us, address, size, line, reserved, has_failed = np.array(changes, np.int64).T
    # Changes within one microsecond must keep their order.
    order = np.arange(len(changes))
    time = np.maximum.accumulate(np.clip(time_us, 0, _LARGEST_NUMBER // 1000) * 1000 - order) + order
    columns = {"time": time, "address": address, "bytes": size, "frame": line, "failed": has_failed}
    columns |= {"total_allocated": _totals(changes), "total_reserved": reserved}
    constants = {"device_type": DeviceType.CUDA.value, "device_index": device}
    return Allocations(columns | {name: np.full(len(changes), value) for name, value in constants.items()})


def _as_trace(snapshot: _Snapshot, reader: _Reader) -> Trace:
    histories = dict(enumerate(reader.items(entries, _Entry) for entries in snapshot.device_traces))
    devices = sorted({*histories, *(segment.device for segment in snapshot.segments)})
    if not all(0 <= device <= _MOST_DEVICES for device in devices):
        raise FormatError("The snapshot is damaged: a device's number is out of range.")
    allocations = Allocations()
    shortages = []
    for device in devices:
        segments = [segment for segment in snapshot.segments if segment.device == device]
        if changes := reader.changes(segments, histories.get(device, [])):
            allocations = allocations.followed_by(_allocations(device, changes))
            shortages.append(_shortage(device, changes))
    if not shortages:
        raise FormatError("The snapshot has no memory in use, and no history.")
    shortage = max(shortages, key=lambda known: (known.kind == "failure", known.used - known.unused))
    libraries = tuple(sorted(reader.libraries))
    status = Status(
        lines=tuple(reader.lines),
        libraries=libraries,
        shortage=shortage,
        ending=Ending(kind="error", is_out_of_memory=True) if shortage.kind == "failure" else None,
    )
    info = TraceInfo(
        profiler=SNAPSHOT,
        start_ns=int(allocations.time.min()),
        end_ns=int(allocations.time.max()),
        device="cuda",
        profile_memory=True,
        left_out=() if any(histories.values()) else (_NO_HISTORY,),
        status=status,
    )
    return Trace(info=info, allocations=allocations, frames=status.lines, tracks=[Track(0, 0)])


def read(file: BinaryIO, size: int) -> Trace:
    try:
        content = _PlainUnpickler(file).load()
    except FormatError:
        raise
    except Exception as error:  # The unpickler raises many kinds of error for damaged data.
        raise FormatError(f"The pickle is truncated or damaged ({error!r}).") from None
    try:
        return _as_trace(msgspec.convert(content, _Snapshot), _Reader(size))
    except (msgspec.ValidationError, OverflowError) as error:
        raise FormatError(f"The pickle is not a CUDA memory snapshot ({error}).") from None
