"""Writes folded stacks, which flame graph tools read."""

import re
from collections.abc import Iterable

import numpy as np

from opscope.errors import ProfilerError
from opscope.formats.table import device_neutral
from opscope.trace.tables import Array
from opscope.trace.trace import Trace
from opscope.utils.files import StrPath, replacing

_SEPARATORS = re.compile(r"[\s;\x00-\x1f\x7f-\x9f]")


def write_folded(stacks: Iterable[tuple[Iterable[str], float]], path: StrPath) -> None:
    """Write one line per stack: its frames, and then its time in whole microseconds."""
    with replacing(path) as file:
        for frames, time_us in stacks:
            folded = ";".join(_SEPARATORS.sub("_", frame) for frame in frames)
            if folded and time_us >= 1:
                file.write(f"{folded} {int(time_us)}\n".encode(errors="backslashreplace"))


def write_stacks(
    trace: Trace, path: StrPath, metric: str, *, spans: Array | None = None, calls: bool = False
) -> None:
    """Write the self time of all spans, or of those marked in `spans`. With `calls`, add the Python calls."""
    columns = {"self_cpu_time_total": "self_cpu_ns", "self_device_time_total": "self_device_ns"}
    column = columns.get(device_neutral(metric))
    if column is None:
        raise ValueError(f"metric must be self_cpu_time_total or self_device_time_total, not {metric!r}.")
    if not trace.info.with_stack:
        raise ProfilerError("export_stacks() needs a profile recorded with with_stack=True.")
    tree = trace.tree
    kept = ~tree.folded if spans is None else spans
    times = np.bincount(tree.frame[kept] + 1, getattr(tree, column)[kept], len(trace.frames) + 1)[1:]
    if calls and column == "self_cpu_ns":
        times = times + np.bincount(trace.calls.frame, tree.self_call_ns, len(trace.frames))
    used = np.flatnonzero(times).tolist()
    write_folded(((reversed(trace.stack(frame)), times[frame] / 1000) for frame in used), path)
