"""What `explain` keeps of one status."""

from collections.abc import Sequence
from typing import NamedTuple

from opscope.analysis.endings.live import NO_MODULE, bytes_by, live_in
from opscope.analysis.endings.places import Places
from opscope.analysis.endings.process import Process, process_of
from opscope.analysis.endings.shortages import OutOfMemory, find_out_of_memory
from opscope.trace.records import Frame
from opscope.trace.status import Status

_MOST_PARTS = 5


class LiveSummary(NamedTuple):
    """The largest parts of the live memory, each with its bytes."""

    device: str
    is_at_peak: bool
    total: int
    by_role: list[tuple[str, int]]
    by_module: list[tuple[str, int]]
    by_line: list[tuple[str, int]]


class PostMortem(NamedTuple):
    process: Process
    out_of_memory: OutOfMemory | None
    live: LiveSummary | None


def post_mortem_of(status: Status, recorded_lines: Sequence[Frame]) -> PostMortem:
    process = process_of(status)
    verdict = find_out_of_memory(status, process, recorded_lines)
    shortage = status.shortage
    if shortage is None or not (verdict or shortage.kind == "peak"):
        return PostMortem(process, None, None)
    live = live_in(status, shortage, Places(status))
    in_modules = (part for part in live if part.module != NO_MODULE)
    summary = LiveSummary(
        device=shortage.device,
        is_at_peak=shortage.kind == "peak",
        total=sum(part.holding.bytes for part in live),
        by_role=bytes_by(live, lambda part: part.role),
        by_module=bytes_by(in_modules, lambda part: part.module)[:_MOST_PARTS],
        by_line=bytes_by(live, lambda part: part.place)[:_MOST_PARTS],
    )
    return PostMortem(process, verdict, summary)
