"""The report as one offline HTML file. It holds aggregates, so its size does not grow with the events."""

import html
import json
from importlib.resources import files
from typing import Any

from opscope.analysis import modules
from opscope.analysis.flame import flame_nodes
from opscope.analysis.memory import Memory, missing_options
from opscope.analysis.ranks import Ranks
from opscope.formats.data_frames import row_records
from opscope.formats.files import StrPath, replacing
from opscope.trace.averages import Averages
from opscope.trace.trace import Trace

_MAX_ROWS, _MAX_FLAME_NODES, _MAX_MEMORY_POINTS, _MAX_NAME = 1500, 3000, 1000, 120


def _short(text: str) -> str:
    return text if len(text) <= _MAX_NAME else text[: _MAX_NAME - 1] + "…"


def details_of(trace: Trace) -> dict[str, Any]:
    """The parts of the report that come from one trace."""
    info = trace.info
    details: dict[str, Any] = {
        "events": len(trace),
        "wall": (info.end_ns - info.start_ns) / 1000,
        "rank": info.rank,
    }
    details["flame"] = [
        [parent, _short(name), round(time, 3), calls]
        for parent, name, time, calls in flame_nodes(trace, _MAX_FLAME_NODES)
    ]
    if info.with_stack:
        details["modules"] = [
            [
                row.depth,
                _short(row.name),
                _short(row.cls_name),
                row.calls,
                row.forward_time,
                row.backward_time,
                row.flops,
                row.allocated,
            ]
            for row in modules.by_module(trace)[:_MAX_ROWS]
        ]
    if not missing_options(trace) and not info.from_json:
        memory = Memory(trace)
        times, by_role = memory.timeline(_MAX_MEMORY_POINTS)
        roles = {role: sizes.tolist() for role, sizes in by_role.items()}
        details["memory"] = {
            "times": times.tolist(),
            "roles": roles,
            "peaks": memory.peak_by_role(),
            "peak": memory.peak,
        }
    return details


def write_report(
    path: StrPath, title: str, rows: Averages, details: dict[str, Any], ranks: Ranks | None = None
) -> None:
    largest = sorted(rows, key=lambda row: -row.self_cpu_time_total - row.self_device_time_total)[:_MAX_ROWS]
    ops = [
        {
            name: _short(value) if isinstance(value, str) else round(value, 3)
            for name, value in record.items()
            if value
        }
        for record in row_records(largest)
    ]
    data = details | {"ops": ops, "rowCount": len(rows), "selfCpu": rows.self_cpu_time_total}
    if ranks:
        data["ranks"] = [
            [one.rank, _short(one.host), one.wall, one.compute, one.collectives, one.waiting]
            for one in ranks.rows()
        ]
        data["verdict"] = ranks.verdict()
    assets = files(__package__)
    parts = {
        "title": html.escape(title),
        "style": (assets / "report.css").read_text("utf-8"),
        "script": (assets / "report.js").read_text("utf-8"),
        # No name can close the script element that the data sits in.
        "data": json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c"),
    }
    with replacing(path) as file:
        file.write((assets / "report.html").read_text("utf-8").format(**parts).encode(errors="replace"))
