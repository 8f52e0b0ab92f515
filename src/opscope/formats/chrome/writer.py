"""A Chrome trace in Kineto's dialect, which Perfetto, TensorBoard and Holistic Trace Analysis read."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opscope.formats import compression
from opscope.formats.chrome.arguments import ASYNC, NO_TIME, PLUGIN, SCOPE
from opscope.formats.chrome.bulk_text import PUT, SKIP, Number, formatted
from opscope.formats.chrome.events import CUT_END, CUT_START
from opscope.formats.chrome.json_repair import LENIENT
from opscope.formats.chrome.lanes import laid_out
from opscope.formats.chrome.reader import LANE_OF
from opscope.trace.contents import INFO_FLAGS
from opscope.trace.context import Context
from opscope.trace.identity import ModuleInfo
from opscope.trace.marks import has_phase, same_moments
from opscope.trace.records import BACKWARD_SCOPE, MEMORY_NAME, OUT_OF_MEMORY_NAME, EventKind
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath, replacing

WRITTEN_BY = "written_by"
"""A member of the head, by which a command knows a file that it may write again."""


class Counter(NamedTuple):
    """Amounts that a viewer stacks over time."""

    name: str
    time_us: Array
    """Since the recording began."""
    series: Mapping[str, Array]


def _members(**values: Any) -> str:
    """JSON object members without the braces."""
    return _members_of(values)


def _members_of(values: dict[str, Any]) -> str:
    return json.dumps(values, separators=(",", ":"))[1:-1]


class Writer:
    def __init__(self, trace: Trace, whole_epoch_us: bool, call_stack: Callable[[int], str] | None) -> None:
        self.trace = trace
        self.call_stack = call_stack
        self.whole = whole_epoch_us
        self.first_id = 1
        self.names_processes = True
        self.layout = laid_out(trace)
        # Microseconds since the epoch need more digits than a float has, so Kineto counts from a base.
        self.base_ns = 0 if whole_epoch_us else trace.info.start_ns // 10**9 * 10**9

    def times(self, nanoseconds: Array) -> Number:
        return Number(nanoseconds // 1000) if self.whole else Number(nanoseconds, in_thousandths=True)

    def place(self, track: int) -> str:
        return _members(pid=self.layout.tracks[track].pid, tid=self.layout.tracks[track].tid)

    def header(self, name: str) -> bytes:
        info = self.trace.info
        head: dict[str, Any] = {"schemaVersion": 1}
        head |= {WRITTEN_BY: ""} if WRITTEN_BY in info.metadata else {}  # to be among the first bytes
        head["deviceProperties"] = []
        if info.rank is not None:
            head["distributedInfo"] = {"rank": info.rank, "world_size": info.world_size}
        head |= info.metadata | {flag: 1 for flag in INFO_FLAGS if getattr(info, flag)}
        head |= {"host_name": info.host, "displayTimeUnit": "ms", "traceName": name}
        if info.end_ns:
            head["opscope"] = {"profiler": info.profiler, "start_ns": info.start_ns, "end_ns": info.end_ns}
            head["opscope"] |= {"device": info.device} if info.device else {}
            head["opscope"] |= {"context": asdict(info.context)} if info.context != Context() else {}
        if info.device_is_partial:
            head["device_records_lost"] = info.device_records_lost
        if info.left_out:
            head["left_out"] = info.left_out
        if not self.whole:
            head["baseTimeNanoseconds"] = self.base_ns
        head.pop("traceEvents", None)
        head = LENIENT.decode(json.dumps(head))  # NaN is no JSON
        first = {
            "ph": "M",
            "name": "process_sort_index",
            "ts": 0,
            "pid": 0,
            "tid": 0,
            "args": {"sort_index": 0},
        }
        # Some readers look for the rank line by line.
        return f'{json.dumps(head, indent=1)[:-2]},\n "traceEvents": [\n{json.dumps(first)}'.encode()

    def track_names(self) -> bytes:
        trace, layout, names = self.trace, self.layout, []
        is_used = np.full(len(layout.tracks), not len(trace.marks))  # a mark's may be no thread at all
        for tracks in (
            (layout.span_track, trace.calls.track, trace.allocations.track) if len(trace.marks) else ()
        ):
            is_used[tracks] = True
        for number, track in enumerate(layout.tracks):
            args = {"name": track.name or f"thread {track.tid}", "thread": track.thread}
            if number in layout.lane_of:
                args[LANE_OF] = layout.tracks[layout.lane_of[number]].tid
            if is_used[number] or track.name:
                names.append(
                    {
                        "ph": "M",
                        "name": "thread_name",
                        "ts": 0,
                        "pid": track.pid,
                        "tid": track.tid,
                        "args": args,
                    }
                )
        return "".join(f",\n{json.dumps(name)}" for name in [*names, *self.process_names()]).encode()

    def process_names(self) -> Iterator[dict[str, Any]]:
        """Devices come after the host. In a file of several ranks, the ranks are the processes."""
        trace = self.trace
        streams = np.unique(trace.spans.track[trace.tree.on_device]).tolist() if trace.info.device else []
        devices = {trace.tracks[track].pid for track in streams}
        marks = trace.marks.take(has_phase(trace, "M"))
        said = zip(marks.track.tolist(), marks.head.tolist(), strict=True)
        named = {trace.tracks[track].pid for track, head in said if '"process_name"' in trace.texts[head]}
        unnamed = (track.pid for track in trace.tracks if self.names_processes and track.pid not in named)
        for number, pid in enumerate(dict.fromkeys(unnamed)):
            label = (
                f"GPU {pid}" if pid in devices else "CPU" if isinstance(pid, int) and pid > 0 else str(pid)
            )
            place = {"ph": "M", "ts": 0, "pid": pid, "tid": 0}
            yield place | {"name": "process_name", "args": {"name": label}}
            yield place | {"name": "process_labels", "args": {"labels": label}}
            yield place | {"name": "process_sort_index", "args": {"sort_index": number}}

    def span_template(self, number: int, track: int, values: int, args: int, frame: int, bits: int) -> str:
        trace, signature = self.trace, self.trace.signatures[number]
        is_async, has_id, has_sequence, has_device_time, has_correlation, has_record_id = (
            bits >> bit & 1 for bit in range(6)
        )
        details: dict[str, Any] = {} if args == NONE else LENIENT.decode(trace.texts[args])
        if signature.dims:
            numbers = json.loads(trace.texts[values]) if values != NONE else [None] * len(signature.dims)
            details["Concrete Inputs"] = ["" if value is None else str(value) for value in numbers]
            details |= {"Input type": signature.dtypes, "Input Strides": signature.strides}
            details["Input Dims"] = signature.dims
        if signature.flops:
            details["flops"] = signature.flops
        if signature.kind is EventKind.OP and signature.scope:
            details[SCOPE] = signature.scope
        if signature.kind is EventKind.PLUGIN:
            details[PLUGIN] = 1
        if signature.is_uncounted:
            details[NO_TIME] = 1
        elif is_async and signature.kind is not EventKind.DEVICE:
            details[ASYNC] = 1
        if frame != NONE and self.call_stack:
            details["Call stack"] = self.call_stack(frame)
        members = [
            ('"External id":', has_id),
            ('"Sequence number":', has_sequence),
            ('"Fwd thread id":', has_sequence),
            ('"Device time ns":', has_device_time),
            ('"correlation":', has_correlation),
            ('"Record function id":', has_record_id),
            ('"Ev Idx":', has_record_id),
        ]
        text, comma = "", ""
        for member, present in members:
            text += comma + member + PUT if present else SKIP
            comma = "," if present else comma
        text += comma + _members_of(details) if details else ""
        head = _members(ph="X", cat=signature.category, name=signature.name)
        return f'{{{head},{self.place(track)},"ts":{PUT},"dur":{PUT},"args":{{{text}}}}}'

    def spans(self) -> Iterator[bytes]:
        trace, spans = self.trace, self.trace.spans
        own = trace.per_signature(s.category in ("cpu_op", "user_annotation") for s in trace.signatures)
        link = (
            np.where(trace.tree.is_launch[spans.link], NONE, spans.link) if "link" in spans.stored else NONE
        )
        external_id = np.where(own, np.arange(len(spans)), link)
        external_id = np.where(external_id == NONE, 0, external_id + self.first_id)
        flags = (
            spans.is_async,
            external_id > 0,
            spans.sequence >= 0,
            spans.device_ns > 0,
            spans.correlation > 0,
            own & ("record_id" in spans.stored),
        )
        bits = np.packbits(np.stack(flags), axis=0, bitorder="little")[0]
        frame = spans.frame if self.call_stack else np.broadcast_to(NONE, len(spans))
        times = [self.times(spans.start - self.base_ns), self.times(spans.end - spans.start)]
        numbers = (external_id, spans.sequence, spans.forward_thread, spans.device_ns)
        yield from formatted(
            self.span_template,
            [spans.signature, self.layout.span_track, spans.values, spans.args, frame, bits],
            [*times, *map(Number, (*numbers, spans.correlation, spans.record_id, np.arange(len(spans))))],
        )

    def flows(self, category: str, sources: Array, targets: Array, ids: Array) -> Iterator[bytes]:
        spans = self.trace.spans
        for phase, rows in (({"ph": "s"}, sources), ({"ph": "f", "bp": "e"}, targets)):
            head = _members_of({**phase, "cat": category, "name": category})
            yield from formatted(
                lambda track, head=head: f'{{{head},{self.place(track)},"ts":{PUT},"id":{PUT}}}',
                [self.layout.span_track[rows]],
                [self.times(spans.start[rows] - self.base_ns), Number(ids + self.first_id)],
            )

    def arrows(self) -> Iterator[bytes]:
        trace, tree = self.trace, self.trace.tree
        if has_phase(trace, "stf").any():  # it has those of the file that it came from
            return
        is_node = trace.per_signature(signature.scope == BACKWARD_SCOPE for signature in trace.signatures)
        if is_node.any():
            nodes = np.flatnonzero(is_node & (tree.forward_op != NONE))
            yield from self.flows("fwdbwd", tree.forward_op[nodes], nodes, np.arange(len(nodes)))
        if "link" in trace.spans.stored or "correlation" in trace.spans.stored:
            source = np.where(tree.launch != NONE, tree.launch, trace.spans.link)
            is_label = trace.per_signature(signature.is_user_annotation for signature in trace.signatures)
            caused = np.flatnonzero((source != NONE) & ~tree.is_torch_range & ~is_label)
            yield from self.flows("ac2g", source[caused], caused, caused)

    def allocations(self) -> Iterator[bytes]:
        def template(track: int, failed: int) -> str:
            head = _members(
                ph="i", cat="cpu_instant_event", s="t", name=OUT_OF_MEMORY_NAME if failed else MEMORY_NAME
            )
            fields = ("Total Reserved", "Total Allocated", "Bytes", "Addr", "Device Id", "Device Type")
            args = ",".join(f'"{field}":{PUT}' for field in fields)
            return f'{{{head},{self.place(track)},"ts":{PUT},"args":{{{args}}}}}'

        rows = self.trace.allocations
        sizes = [rows.total_reserved, rows.total_allocated, rows.bytes, rows.address]
        numbers = [
            self.times(rows.time - self.base_ns),
            *map(Number, (*sizes, rows.device_index, rows.device_type)),
        ]
        return formatted(template, [rows.track, rows.failed], numbers)

    def calls(self) -> Iterator[bytes]:
        def template(frame: int, track: int, has_parent: int, is_cut: int) -> str:
            name, _, owner = self.trace.frames[frame]
            head = _members(ph="X", cat="python_function", name=name)
            args = f'"Python id":{PUT},"Python parent id":' + (PUT if has_parent else f"null{SKIP}")
            args += f',"{CUT_START}":{PUT},"{CUT_END}":{PUT}' if is_cut else SKIP * 2
            if owner != NONE and isinstance(self.trace.owners[owner], ModuleInfo):
                args += f',"Python module id":{owner}'
            return f'{{{head},{self.place(track)},"ts":{PUT},"dur":{PUT},"args":{{{args}}}}}'

        rows, start, end = self.trace.calls, self.layout.call_start, self.layout.call_end
        early, late = start - rows.start, rows.end - end
        numbers = [self.times(start - self.base_ns), self.times(end - start)]
        numbers += map(Number, (np.arange(1, len(rows) + 1), rows.parent + 1, early, late))
        return formatted(template, [rows.frame, rows.track, rows.parent != NONE, early + late > 0], numbers)

    def marks(self) -> Iterator[bytes]:
        def template(phase: int, head: int, args: int, track: int, has_id: int) -> str:
            members = {"ph": chr(phase)} | json.loads(trace.texts[head])
            members |= {} if args == NONE else {"args": LENIENT.decode(trace.texts[args])}
            id_ = f',"id":{PUT}' if has_id else SKIP
            return f'{{{_members_of(members)},{self.place(track)},"ts":{PUT}{id_}}}'

        trace, marks, spans = self.trace, self.trace.marks, self.trace.spans
        moved = np.flatnonzero(self.layout.span_track != spans.track)
        follows = same_moments(spans.track[moved], spans.start[moved], marks.track, marks.time)
        lanes = np.append(self.layout.span_track[moved], NONE)[follows]
        track = np.where((follows != NONE) & has_phase(trace, "stf"), lanes, marks.track)
        times = self.times(np.where(has_phase(trace, "M"), 0, marks.time - self.base_ns))
        keys = [marks.phase, marks.head, marks.args, track, marks.id != NONE]
        return formatted(template, keys, [times, Number(marks.id)])

    def counter(self, counter: Counter) -> Iterator[bytes]:
        trace = self.trace
        head = _members(ph="C", name=counter.name, pid=trace.tracks[0].pid, tid=0)
        args = ",".join(f"{json.dumps(name)}:{PUT}" for name in counter.series)
        since_base = np.rint(counter.time_us * 1000).astype(np.int64) + (trace.info.start_ns - self.base_ns)
        numbers = [self.times(since_base), *map(Number, counter.series.values())]
        return formatted(
            lambda _: f'{{{head},"ts":{PUT},"args":{{{args}}}}}', [np.zeros(len(since_base), int)], numbers
        )

    def events(self, counters: Sequence[Counter]) -> Iterator[bytes]:
        yield self.track_names()
        if len(self.trace.spans):
            yield from self.spans()
            yield from self.arrows()
        yield from self.allocations()
        yield from self.calls()
        yield from self.marks() if len(self.trace.marks) else ()
        for counter in counters if self.trace.tracks else ():
            yield from self.counter(counter)


def write_trace(
    trace: Trace,
    path: StrPath,
    *,
    counters: Sequence[Counter] = (),
    compress: bool | None = None,
    whole_epoch_us: bool = False,
    call_stack: Callable[[int], str] | None = None,
) -> None:
    """Write `trace`, packed if the name ends in `.gz` or `.zst`.

    `whole_epoch_us` gives older Kinetos' timestamps, and `call_stack` a frame's "Call stack" argument.
    """
    if call_stack is None and trace.info.from_json and trace.frames and not len(trace.calls):
        call_stack = partial(_as_call_stack, trace)
    writer = Writer(trace, whole_epoch_us, call_stack)
    with trace_file(path, writer, compress) as file:
        file.writelines(writer.events(counters))


def _as_call_stack(trace: Trace, frame: int) -> str:
    return ";".join(trace.stack(frame))


@contextmanager
def trace_file(
    path: StrPath, writer: Writer, compress: bool | None = None, gaps: Sequence[str] = ()
) -> Iterator[Any]:
    """`gaps` may grow while the events are written."""
    name = os.fspath(path)
    with ExitStack() as stack:
        file: Any = stack.enter_context(replacing(path))
        if name.endswith((".gz", ".zst")) if compress is None else compress:
            file = stack.enter_context(compression.packing(file, name))
        file.write(writer.header(name))
        yield file
        file.write(f"\n]{f',{_members(left_out=gaps)}' if gaps else ''}}}\n".encode())
