"""The FLOP/s that a run achieves, and the most that its device could."""

from typing import NamedTuple

import numpy as np

from opscope.analysis.account.steps import Steps
from opscope.analysis.ops.flops import estimated_flops, span_flops
from opscope.trace.trace import Trace

# The makers' figures for dense 16-bit products, in TFLOP/s. The first name that matches applies.
_PEAKS = {
    "B200": 2250,
    "H200 NVL": 835,
    "H200": 989,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "A100": 312,
    "L40S": 362,
    "V100-SXM2": 125,
    "T4": 65,
    "MI300X": 1307,
}
_WITHOUT_FORMULA = ("aten::mkldnn_rnn_layer", "aten::_cudnn_rnn", "aten::miopen_rnn")
_MOST_UNCOUNTED = 0.02
_HALF_TYPES = {"c10::Half", "c10::BFloat16"}
_LEAST_HALF_SHARE = 0.25  # Under autocast, the outer call of each product still has 32 bits.


class Throughput(NamedTuple):
    flops_per_second: float
    share_of_peak: float | None


def _peak(trace: Trace) -> float | None:
    """Return the peak of the devices that were used, if they are all of one known kind."""
    properties = trace.info.metadata.get("deviceProperties")
    listed = properties if isinstance(properties, list) else []
    names = {str(device.get("name")) for device in listed if isinstance(device, dict)}
    if len(names) != 1 or "MIG" in (name := names.pop()):
        return None
    words = f" {name.replace('-', ' ')} "
    return next(
        (1e12 * peak for model, peak in _PEAKS.items() if f" {model.replace('-', ' ')} " in words), None
    )


def throughput(steps: Steps) -> Throughput | None:
    """Count the products, convolutions and attention of the run. Return None if they are not known, or are not all."""
    timetable = steps.timetable
    trace = timetable.trace
    in_run = steps.run.holds(trace.spans.start)
    if trace.info.record_shapes:
        flops = span_flops(trace) * in_run
        signatures = trace.spans.signature[flops > 0]
    elif len(trace.shapes):
        flops = estimated_flops(trace, in_run)
        signatures = trace.shapes.signature
    else:
        return None
    recurrent = timetable.during(timetable.named(*_WITHOUT_FORMULA)) & steps.run
    if not flops.any() or recurrent.total > _MOST_UNCOUNTED * steps.run.total:
        return None
    rate = float(1e9 * flops.sum() / steps.run.total)
    devices = {
        trace.tracks[track].pid for track in np.unique(trace.spans.track[timetable.device_work]).tolist()
    }
    is_half = np.array([not _HALF_TYPES.isdisjoint(signature.dtypes) for signature in trace.signatures])
    peak = _peak(trace) if devices and is_half[signatures].mean() >= _LEAST_HALF_SHARE else None
    return Throughput(rate, peak and rate / (peak * len(devices)))
