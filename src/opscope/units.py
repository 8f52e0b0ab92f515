"""Formats times and sizes in torch.profiler's units."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

MEMORY_UNITS = ("B", "KB", "MB", "GB")
MICROSECONDS_IN = {"s": 1e6, "ms": 1e3, "us": 1.0}


def format_time(time_us: float, unit: str | None = None) -> str:
    if not unit:
        unit = "us"
        if time_us >= MICROSECONDS_IN["ms"]:
            unit = "s" if time_us >= MICROSECONDS_IN["s"] else "ms"
    return f"{time_us / MICROSECONDS_IN[unit]:.3f}{unit}"


def format_count(number: int) -> str:
    return f"{number:,}"


def format_share(part: float, whole: float) -> str:
    return f"{part * 100 / whole:.2f}%" if whole else "NaN"


def format_fraction(fraction: float) -> str:
    return format_share(fraction, 1)


def format_known_time(time_us: float | None) -> str:
    return "" if time_us is None else format_time(time_us)


def format_rate(flops_per_second: float | None) -> str:
    if flops_per_second is None:
        return ""
    if flops_per_second >= 1e12:
        return f"{flops_per_second / 1e12:.2f} T"
    return f"{flops_per_second / 1e9:.2f} G"


def format_memory(nbytes: int, units: Sequence[str] = MEMORY_UNITS) -> str:
    for power in (3, 2, 1):
        if abs(nbytes) >= 1024**power:
            return f"{nbytes / 1024**power:.2f} {units[power]}"
    return f"{nbytes} {units[0]}"


def time_text(attribute: str) -> Any:
    """Return a property that formats another attribute as a time."""
    doc = f"`{attribute}` as text with a unit, such as 1.500ms."
    return property(lambda self: format_time(getattr(self, attribute)), doc=doc)


class Timed:
    """The mean times and formatted times that events and rows compute from their totals."""

    if TYPE_CHECKING:
        count: Any
        cpu_time_total: Any
        device_time_total: Any

    @property
    def cpu_time(self) -> float:
        """The mean CPU time per call, in microseconds."""
        return float(self.cpu_time_total / self.count) if self.count else 0.0

    @property
    def device_time(self) -> float:
        """The mean device time per call, in microseconds."""
        return float(self.device_time_total / self.count) if self.count else 0.0

    cpu_time_str: str = time_text("cpu_time")
    cpu_time_total_str: str = time_text("cpu_time_total")
    self_cpu_time_total_str: str = time_text("self_cpu_time_total")
    device_time_str: str = time_text("device_time")
    device_time_total_str: str = time_text("device_time_total")
    self_device_time_total_str: str = time_text("self_device_time_total")
