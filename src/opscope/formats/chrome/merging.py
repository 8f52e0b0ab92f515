"""Several profiles as the processes of one Chrome trace."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.formats.chrome.writer import WRITTEN_BY, Counter, Writer, trace_file
from opscope.trace.contents import MOST_RANKS, TraceInfo
from opscope.trace.marks import flow_numbers, has_phase
from opscope.trace.records import Track
from opscope.trace.tables import NONE
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath

MERGING = "opscope, from several profiles"


def _as_process(trace: Trace, pid: int, first_id: int) -> Trace:
    tracks = [
        Track(pid, number + 1, track.thread, f"{track.name or f'thread {track.tid}'} ({track.pid})")
        for number, track in enumerate(trace.tracks)
    ]
    marks = trace.marks
    if len(marks):
        marks = marks.with_columns(id=np.where(marks.id == NONE, NONE, flow_numbers(trace) + first_id))
        marks = marks.take(~has_phase(trace, "M"))
    used = set(
        np.concatenate([one.track for one in (trace.spans, trace.calls, trace.allocations, marks)]).tolist()
    )
    tracks = [track if number in used else track._replace(name="") for number, track in enumerate(tracks)]
    return replace(trace, tracks=tracks, marks=marks)


@contextmanager
def trace_of_ranks(path: StrPath, gaps: Sequence[str] = ()) -> Iterator[Callable[..., None]]:
    """Gives a function that adds a trace to the file as a process of its own. A rank's first has that rank's number."""
    with ExitStack() as stack:
        file: Any = None
        base_ns, first_id = 0, 1
        pids: set[int] = set()

        def add(trace: Trace, counters: Sequence[Counter], source: str = "") -> None:
            nonlocal file, base_ns, first_id
            rank = trace.info.rank
            pid = MOST_RANKS + 1 + len(pids) if rank is None or rank in pids else rank
            pids.add(pid)
            writer = Writer(_as_process(trace, pid, first_id), False, None)
            if file is None:
                info = TraceInfo(start_ns=trace.info.start_ns, metadata={WRITTEN_BY: MERGING})
                head = Writer(Trace(info=info), False, None)
                file, base_ns = stack.enter_context(trace_file(path, head, gaps=gaps)), head.base_ns
            writer.base_ns, writer.first_id, writer.names_processes = base_ns, first_id, False
            title = [
                "no rank" if rank is None else f"rank {rank}",
                trace.info.host,
                source if pid != rank else "",
            ]
            args = {"name": " ".join(filter(None, title))}
            process = {"ph": "M", "name": "process_name", "ts": 0, "pid": pid, "tid": 0, "args": args}
            file.write(f",\n{json.dumps(process)}".encode())
            file.writelines(writer.events(counters))
            writer.trace.release()
            first_id += max(len(trace.spans), len(trace.marks)) + 1

        yield add
