"""The record of one cause of slow steps."""

from dataclasses import dataclass

from opscope.pickling import public


@public
@dataclass(frozen=True)
class Finding:
    cause: str
    share: float
    """Of the counted steps' wall time. A leak has none."""
    where: str
    advice: str
    detail: str = ""
    """The compiler's reason, a leak's size, or whatever else is known."""
    bytes_per_step: int | None = None
