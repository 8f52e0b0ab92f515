"""Computes the FLOPs of matrix products, convolutions and attention, forward and backward, from the ops' shapes.

The op table does not use this. It has torch.profiler's figures, which leave out attention and convolution backward.
"""

import json
import re
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from opscope.analysis.ancestors import enclosing_span
from opscope.trace.nesting import enclosing
from opscope.trace.tables import NONE, Array, positions_in
from opscope.trace.trace import Trace

_SELECTIVE_CHECKPOINT = re.compile(r"torch/utils/checkpoint\.py\(\d+\): __torch_dispatch__")
_LEAST_SAMPLES = 10
_LEAST_COVERED = 0.8
Formula = Callable[[Any, Any], int]
"""Computes an op's FLOPs from its input shapes and its scalar arguments, both in the order of the op's schema."""


def _product(first: int) -> Formula:
    return lambda dims, values: int(2 * prod(dims[first]) * dims[first + 1][-1])


def _convolution(dims: Any, values: Any) -> int:
    batch, _, *sizes = dims[0]
    weight = dims[1]
    strides, paddings, dilations = (
        option * len(sizes) for option in values[3:6]
    )  # one value may serve all axes
    is_transposed = values[6]
    if not is_transposed:  # the weight is then applied at each position of the output, not of the input
        axes = zip(sizes, weight[2:], strides, paddings, dilations, strict=False)
        sizes = [
            (size + 2 * padding - dilation * (width - 1) - 1) // stride + 1
            for size, width, stride, padding, dilation in axes
        ]
    return int(2 * batch * prod(sizes) * prod(weight))


def _convolution_backward(dims: Any, values: Any) -> int:
    """The gradients of the input and of the weight each cost as much as the forward pass."""
    is_transposed = values[7]
    batch, _, *sizes = dims[1] if is_transposed else dims[0]
    gradients = sum(map(bool, values[10][:2]))
    return int(2 * batch * prod(sizes) * prod(dims[2])) * gradients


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
    # The backward pass computes the scores again.
    **{f"aten::_scaled_dot_product_{name}_backward": _attention(1, 3, 2) for name in _FUSED_ATTENTION},
}


def _count(trace: Trace, signature: int, values: int) -> int:
    op = trace.signatures[signature]
    try:
        return max(_FORMULAS[op.name](op.dims, json.loads(trace.texts[values]) if values != NONE else ()), 0)
    except (LookupError, TypeError, ValueError, ArithmeticError):  # the profile lacks its shapes or options
        return 0


def _cut_short(trace: Trace) -> list[int]:
    """Return the last op of each recomputation. A checkpoint stops when it has that op's inputs, so it does no work."""
    spans = trace.spans
    calls = trace.calls
    recomputes = np.array([frame.name.endswith("): recompute_fn") for frame in trace.frames], bool)
    recomputations = np.flatnonzero(recomputes[calls.frame])
    last_ops = []
    for track in np.unique(calls.track[recomputations]).tolist():
        is_work = trace.per_signature(not op.name.endswith("detach") for op in trace.signatures)
        rows = np.flatnonzero(is_work & (spans.track == track))
        if len(rows):
            rows = rows[np.argsort(spans.start[rows], kind="stable")]
            on_track = recomputations[calls.track[recomputations] == track]
            last = rows[spans.start[rows].searchsorted(calls.end[on_track]) - 1]
            last_ops += last[spans.start[last] >= calls.start[on_track]].tolist()
    return last_ops


def _served_from_cache(trace: Trace) -> Array:
    """Return the ops that a selective checkpoint intercepts. If it has no saved result, an inner call does the work."""
    calls = trace.calls
    intercepts = np.array([bool(_SELECTIVE_CHECKPOINT.search(frame.name)) for frame in trace.frames], bool)
    rows = np.flatnonzero(intercepts[calls.frame])
    if not len(rows):
        return rows
    spans = trace.spans
    ops = np.flatnonzero(trace.per_signature(op.name.startswith("aten::") for op in trace.signatures))
    found = enclosing(
        spans.start[ops], spans.end[ops], spans.track[ops], calls.start[rows], calls.track[rows]
    )
    return np.asarray(ops[found[found != NONE]])


def _with_formula(trace: Trace) -> Array:
    return np.flatnonzero(trace.per_signature(op.name in _FORMULAS for op in trace.signatures))


def _counts(trace: Trace, signatures: Array, values: Array) -> Array:
    """Apply the formula only once for each distinct pair of signature and arguments."""
    distinct, position = np.unique(signatures.astype(np.int64) << 32 | (values + 1), return_inverse=True)
    counts = [float(_count(trace, pair >> 32, (pair & 0xFFFFFFFF) - 1)) for pair in distinct.tolist()]
    return np.array(counts)[position]


def _counted_once(trace: Trace, rows: Array, counts: Array) -> Array:
    """Return the FLOPs of each span, from those of `rows`. Where these are nested, only one of them counts."""
    spans = trace.spans
    flops = np.zeros(len(spans))
    flops[rows] = counts
    if counts.any():
        outer = enclosing_span(trace, flops > 0)
        # Under autocast, and for a DTensor, an op calls itself again. The inner call does the work.
        names = np.array([op.name for op in trace.signatures], object)
        inner = rows[(outer[rows] != NONE) & (flops[rows] > 0)]
        calls_itself = names[spans.signature[inner]] == names[spans.signature[outer[inner]]]
        flops[inner[~calls_itself]] = 0
        flops[outer[inner[calls_itself]]] = 0
        flops[_cut_short(trace)] = 0
        flops[_served_from_cache(trace)] = 0
    return flops


def span_flops(trace: Trace) -> Array:
    """Return the FLOPs of each span. This needs `record_shapes`."""
    rows = _with_formula(trace)
    return _counted_once(trace, rows, _counts(trace, trace.spans.signature[rows], trace.spans.values[rows]))


def estimated_flops(trace: Trace, is_wanted: Array) -> Array:
    """Estimate the FLOPs of the wanted spans: each op is as fast as the ops of its name whose shapes were sampled.

    All are 0 if the samples are too few, or miss much of the work.
    """
    spans = trace.spans
    rows = _with_formula(trace)
    rows = rows[is_wanted[rows]]
    shapes = trace.shapes
    sample = positions_in(shapes.time, spans.start[rows])
    is_sampled = sample != NONE
    sample = sample[is_sampled]
    name = spans.signature[rows]
    on_device = trace.tree.device_ns[rows] if trace.info.device else np.zeros(len(rows))
    length = on_device if on_device.any() else spans.end[rows] - spans.start[rows]
    counts = _counts(trace, shapes.signature[sample], shapes.values[sample])
    sampled_ns = np.bincount(name[is_sampled], length[is_sampled], len(trace.signatures))
    rate = np.bincount(name[is_sampled], counts, len(trace.signatures)) / np.maximum(sampled_ns, 1)
    if len(sample) < _LEAST_SAMPLES or length[rate[name] > 0].sum() < _LEAST_COVERED * length.sum():
        return np.zeros(len(spans))
    return _counted_once(trace, rows, rate[name] * length)
