"""Events as pandas and Arrow tables."""

import importlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from opscope.trace.identity import ModuleInfo
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            f"this needs {module}, which opscope's `{extra}` extra installs", name=module
        ) from None


def event_columns(trace: Trace) -> dict[str, Array | tuple[Array, list[str]]]:
    """A column per attribute of the ops, labels, device activities and plug-in events. Text is codes and values."""
    spans, tree = trace.spans, trace.tree
    rows = np.flatnonzero(~tree.folded)
    rows = rows[np.argsort(spans.start[rows], kind="stable")]

    def text(values: Iterable[str], of_row: Array) -> tuple[Array, list[str]]:
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)
        return codes[of_row[rows]], list(numbers)

    paths = [*(owner.path if isinstance(owner, ModuleInfo) else "" for owner in trace.owners), ""]
    nanoseconds = {
        "start_us": spans.start - trace.info.start_ns,
        "cpu_time_total": tree.cpu_ns,
        "self_cpu_time_total": tree.self_cpu_ns,
        "device_time_total": tree.device_ns,
        "self_device_time_total": tree.self_device_ns,
    }
    whole = {
        "cpu_memory_usage": tree.memory.host,
        "self_cpu_memory_usage": tree.self_host_bytes,
        "device_memory_usage": tree.memory.device,
        "self_device_memory_usage": tree.self_device_bytes,
        "sequence_nr": spans.sequence,
        "flops": trace.per_signature((one.flops for one in trace.signatures), np.int64),
    }
    return {
        "id": rows + 1,
        "parent_id": np.where(tree.parent != NONE, tree.parent, tree.link)[rows] + 1,
        "name": text((signature.key for signature in trace.signatures), spans.signature),
        "kind": text((signature.kind.value for signature in trace.signatures), spans.signature),
        "thread": np.array([track.thread for track in trace.tracks], np.int64)[spans.track[rows]],
        "module": text(paths, tree.module_of_frame[tree.frame]),
        "input_shapes": text(
            (str(signature.input_shapes) for signature in trace.signatures), spans.signature
        ),
        **{name: values[rows] / 1000 for name, values in nanoseconds.items()},
        **{name: values[rows] for name, values in whole.items()},
    }


def to_pandas(trace: Trace) -> Any:
    pandas, columns = optional("pandas", "pandas"), event_columns(trace).items()
    return pandas.DataFrame(
        {
            name: pandas.Categorical.from_codes(*one) if isinstance(one, tuple) else one
            for name, one in columns
        }
    )


def to_arrow(trace: Trace) -> Any:
    arrow = optional("pyarrow", "arrow")

    def array(one: Array | tuple[Array, list[str]]) -> Any:
        return (
            arrow.DictionaryArray.from_arrays(one[0], arrow.array(one[1], "string"))
            if isinstance(one, tuple)
            else one
        )

    return arrow.table({name: array(one) for name, one in event_columns(trace).items()})
