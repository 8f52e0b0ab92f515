"""Converts events to pandas and Arrow tables."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from opscope.trace.identity import ModuleInfo
from opscope.trace.numbering import Numbering
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


class Placement(NamedTuple):
    """Where each span is in the run. `phase` and `line` are positions in the lists before them."""

    step: Array
    phases: list[str]
    phase: Array
    lines: list[str]
    line: Array


def optional(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        message = f"This method needs {module}. Install it, or install opscope with its `{extra}` extra."
        raise ModuleNotFoundError(message, name=module) from None


def _event_columns(
    trace: Trace, placement: Placement, categorical: Callable[[Array, list[str]], Any]
) -> dict[str, Any]:
    """Return one column per attribute of the spans. `categorical` makes a text column from codes and values."""
    spans = trace.spans
    tree = trace.tree
    rows = np.flatnonzero(~tree.folded)
    rows = rows[np.argsort(spans.start[rows], kind="stable")]

    def text(values: Iterable[str], positions: Array = spans.signature) -> Any:
        numbers: Numbering[str] = Numbering()
        codes = np.array([numbers[value] for value in values], np.int32)
        return categorical(codes[positions[rows]], list(numbers))

    paths = [owner.path if isinstance(owner, ModuleInfo) else "" for owner in trace.owners]
    return {
        "id": rows + 1,
        "parent_id": np.where(tree.parent != NONE, tree.parent, tree.link)[rows] + 1,
        "name": text(signature.key for signature in trace.signatures),
        "kind": text(signature.kind.value for signature in trace.signatures),
        "thread": np.array([track.thread for track in trace.tracks], np.int64)[spans.track[rows]],
        "module": text([*paths, ""], tree.module_of_frame[tree.frame]),
        "input_shapes": text(str(signature.input_shapes) for signature in trace.signatures),
        "start_us": (spans.start[rows] - trace.info.start_ns) / 1000,
        "cpu_time_total": tree.cpu_ns[rows] / 1000,
        "self_cpu_time_total": tree.self_cpu_ns[rows] / 1000,
        "device_time_total": tree.device_ns[rows] / 1000,
        "self_device_time_total": tree.self_device_ns[rows] / 1000,
        "cpu_memory_usage": tree.memory.host[rows],
        "self_cpu_memory_usage": tree.self_host_bytes[rows],
        "device_memory_usage": tree.memory.device[rows],
        "self_device_memory_usage": tree.self_device_bytes[rows],
        "sequence_nr": spans.sequence[rows],
        "flops": trace.per_signature((signature.flops for signature in trace.signatures), np.int64)[rows],
        "step": placement.step[rows],
        "phase": text(placement.phases, placement.phase),
        "line": text(placement.lines, placement.line),
    }


def to_pandas(trace: Trace, placement: Placement) -> Any:
    pandas = optional("pandas", "pandas")
    return pandas.DataFrame(_event_columns(trace, placement, pandas.Categorical.from_codes))


def to_arrow(trace: Trace, placement: Placement) -> Any:
    def categorical(codes: Array, values: list[str]) -> Any:
        return arrow.DictionaryArray.from_arrays(codes, arrow.array(values, "string"))

    arrow = optional("pyarrow", "arrow")
    return arrow.table(_event_columns(trace, placement, categorical))
