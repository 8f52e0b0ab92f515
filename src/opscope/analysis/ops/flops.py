"""The FLOPs of matrix products, convolutions and attention, forward and backward, from the ops' shapes.

The op table has torch.profiler's figures instead, which leave out attention and a convolution's backward.
"""

import json
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from opscope.trace.nesting import nearest_marked
from opscope.trace.tables import NONE, Array
from opscope.trace.trace import Trace

Formula = Callable[[Any, Any], int]
"""From an op's input shapes and its scalar inputs."""


def _product(first: int) -> Formula:
    return lambda dims, values: int(2 * prod(dims[first]) * dims[first + 1][-1])


def _per_position(weight: Any, positions: int) -> int:
    return int(2 * positions * prod(weight))


def _convolution(dims: Any, values: Any) -> int:
    (batch, _, *sizes), weight = dims[0], dims[1]
    strides, paddings, dilations = (option * len(sizes) for option in values[3:6])  # one may stand for all
    if not values[6]:  # a transposed one applies the weight once for each position of its input
        sizes = [
            (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
            for size, width, stride, padding, dilation in zip(
                sizes, weight[2:], strides, paddings, dilations, strict=False
            )
        ]
    return _per_position(weight, batch * prod(sizes))


def _convolution_backward(dims: Any, values: Any) -> int:
    """The input's gradient and the weight's each cost as much as the forward."""
    batch, _, *sizes = dims[1] if values[7] else dims[0]
    return _per_position(dims[2], batch * prod(sizes)) * sum(map(bool, values[10][:2]))


def _attention(first: int, products_with_keys: int, products_with_values: int) -> Formula:
    def count(dims: Any, values: Any) -> int:
        query, key, value = dims[first : first + 3]
        scores = prod(query[:-1]) * key[-2]
        return int(2 * scores * (products_with_keys * query[-1] + products_with_values * value[-1]))

    return count


_FUSED_ATTENTION = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
_FORMULAS: dict[str, Formula] = {
    **{f"aten::{name}": _product(0) for name in ("mm", "bmm", "_scaled_mm")},
    **{f"aten::{name}": _product(1) for name in ("addmm", "baddbmm", "_addmm_activation")},
    "aten::convolution": _convolution,
    "aten::_convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
    **{f"aten::_scaled_dot_product_{name}": _attention(0, 1, 1) for name in _FUSED_ATTENTION},
    # The scores are computed again.
    **{f"aten::_scaled_dot_product_{name}_backward": _attention(1, 3, 2) for name in _FUSED_ATTENTION},
}


def _count(trace: Trace, signature: int, values: int) -> int:
    op = trace.signatures[signature]
    try:
        return max(_FORMULAS[op.name](op.dims, json.loads(trace.texts[values]) if values != NONE else ()), 0)
    except (LookupError, TypeError, ValueError, ArithmeticError):  # the profile lacks its shapes or options
        return 0


def _cut_short(trace: Trace) -> list[int]:
    """A checkpoint stops recomputing once it has the last op's inputs. That op is recorded with nothing in it."""
    spans, calls = trace.spans, trace.calls
    recomputes = np.array([one.name.endswith("): recompute_fn") for one in trace.frames], bool)
    again, found = np.flatnonzero(recomputes[calls.frame]), []
    for track in np.unique(calls.track[again]).tolist():
        is_work = trace.per_signature(not one.name.endswith("detach") for one in trace.signatures)
        rows, own = np.flatnonzero(is_work & (spans.track == track)), again[calls.track[again] == track]
        rows = rows[np.argsort(spans.start[rows], kind="stable")]
        last = rows[spans.start[rows].searchsorted(calls.end[own]) - 1] if len(rows) else rows
        found += last[spans.start[last] >= calls.start[own[: len(last)]]].tolist()
    return found


def span_flops(trace: Trace) -> Array:
    """An op inside one that counts has none of its own."""
    spans = trace.spans
    flops = np.zeros(len(spans))
    rows = np.flatnonzero(trace.per_signature(one.name in _FORMULAS for one in trace.signatures))
    if len(rows):
        calls, call = np.unique(
            spans.signature[rows].astype(np.int64) << 32 | (spans.values[rows] + 1), return_inverse=True
        )
        counts = [float(_count(trace, one >> 32, (one & 0xFFFFFFFF) - 1)) for one in calls.tolist()]
        flops[rows] = np.array(counts)[call]
        outer = np.append(nearest_marked(spans.parent, flops > 0), NONE)[spans.parent]
        # Under autocast, and for a DTensor, an op calls itself again. The inner call does the work.
        names = np.array([one.name for one in trace.signatures], object)
        inner = rows[(outer[rows] != NONE) & (flops[rows] > 0)]
        is_again = names[spans.signature[inner]] == names[spans.signature[outer[inner]]]
        flops[inner[~is_again]] = 0
        flops[outer[inner[is_again]]] = 0
        flops[_cut_short(trace)] = 0
    return flops
