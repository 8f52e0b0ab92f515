"""What the process used in any period: CPU time, page faults and resident memory."""

import numpy as np

from opscope.analysis.account.intervals import Intervals
from opscope.trace.tables import Array
from opscope.trace.trace import Trace


class Usage:
    """Interpolates between the readings, which come every few milliseconds."""

    def __init__(self, trace: Trace) -> None:
        self.readings = trace.readings.take(np.argsort(trace.readings.time, kind="stable"))
        self.is_known = len(self.readings) > 1
        self._origin = trace.info.start_ns  # A float cannot hold the nanoseconds since 1970.

    def _at(self, values: Array, times: Array) -> Array:
        return np.asarray(np.interp(times - self._origin, self.readings.time - self._origin, values))

    def between(self, count: str, start: Array, end: Array) -> Array:
        """Return how much of a count, such as "cpu_ns", falls into each period."""
        running_total = np.cumsum(getattr(self.readings, count))
        return np.asarray(self._at(running_total, end) - self._at(running_total, start))

    def during(self, count: str, moments: Intervals) -> float:
        return float(self.between(count, moments.start, moments.end).sum())

    def resident_bytes(self, times: Array) -> Array:
        return self._at(self.readings.resident_bytes, times)

    def peak_resident_bytes(self, moments: Intervals) -> int:
        inside = self.readings.resident_bytes[moments.holds(self.readings.time)]
        return int(inside.max() if len(inside) else self.resident_bytes(moments.end).max(initial=0))
