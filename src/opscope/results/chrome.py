"""Chrome traces with what the analyses add to the events."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from opscope.analysis.allocations.history import MemoryHistory, has_history, memory_devices
from opscope.formats.chrome.merging import trace_of_ranks
from opscope.formats.chrome.writer import Counter, write_trace
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath

_MAX_MEMORY_POINTS = 5000


def _counters(trace: Trace) -> list[Counter]:
    if not has_history(trace):
        return []
    devices, counters = memory_devices(trace), []
    for device in devices:
        timeline = MemoryHistory(trace, device).timeline(_MAX_MEMORY_POINTS)
        name = "Memory by role" if len(devices) == 1 else f"Memory by role on {device}"
        counters.append(Counter(name, timeline.time_us, timeline.bytes_by_role))
    return counters


def with_graph_annotations(trace: Trace, by_node: Mapping[int, Any]) -> Trace:
    """`by_node` is from `torch.cuda.graph_annotations`: a dict, or a list of them, for some nodes of graphs."""

    def annotated(text: str) -> str:
        details = json.loads(text) if "graph node id" in text else None
        if not isinstance(details, dict) or not (found := by_node.get(details.get("graph node id", 0))):
            return text
        for one in found if isinstance(found, list) else [found]:
            items = one.items() if isinstance(one, dict) else ()
            details |= {str(name): str(value) for name, value in items if name != "stream"}
        return json.dumps(details)

    return replace(trace, texts=list(map(annotated, trace.texts))) if by_node else trace


def write_chrome_trace(
    trace: Trace,
    path: StrPath,
    *,
    compress: bool | None = None,
    whole_epoch_us: bool = False,
    call_stack: Callable[[int], str] | None = None,
) -> None:
    """As `write_trace`. A file with older Kinetos' timestamps gets no counters, as theirs had none."""
    counters = [] if whole_epoch_us else _counters(trace)
    write_trace(
        trace,
        path,
        counters=counters,
        compress=compress,
        whole_epoch_us=whole_epoch_us,
        call_stack=call_stack,
    )


@contextmanager
def merged_trace(path: StrPath, gaps: Sequence[str] = ()) -> Iterator[Callable[..., None]]:
    """Gives a function that adds one rank's trace to the file, as a process of its own."""
    with trace_of_ranks(path, gaps) as add:
        yield lambda trace, source="": add(trace, _counters(trace), source)
